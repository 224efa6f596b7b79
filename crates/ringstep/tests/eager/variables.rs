//! Resource variables.

use std::thread;

use ringstep::Code::*;
use ringstep::{
    Context, DType, Device, GraphBuilder, Op, ParallelDevice, ResourceVariable, Result, Tensor, TensorHandle,
};

use crate::{code, homes, numbers, pack, pair};

const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

fn handle(context: &Context, device: &Device, container: &str, name: &str) -> TensorHandle {
    let op = context.op("VarHandleOp").attr("dtype", DType::F32).attr("shape", []);
    op.attr("container", container).attr("shared_name", name).on(device).run_one().unwrap()
}

/// The raw ops on one handle, each placed on the handle's device.
struct Raw(Context, TensorHandle);

impl Raw {
    fn new(name: &str) -> Self {
        let context = Context::with_cpus(1).unwrap();
        Self(context.clone(), handle(&context, &context.cpus()[0], "", name))
    }

    fn op<'a>(&'a self, name: &'a str) -> Op<'a> {
        self.0.op(name).input(&self.1).on(self.1.device())
    }

    fn update(&self, op: &str, value: impl Into<Tensor>) -> Result<()> {
        self.op(op).input(&self.0.tensor(value)).run().map(drop)
    }

    fn read(&self) -> Result<TensorHandle> {
        self.op("ReadVariableOp").attr("dtype", DType::F32).run_one()
    }

    fn ask(&self, op: &str) -> Result<Tensor> {
        self.op(op).run_one()?.value()
    }

    fn destroy(&self, ignore_lookup_error: bool) -> Result<()> {
        self.op("DestroyResourceOp").attr("ignore_lookup_error", ignore_lookup_error).run().map(drop)
    }
}

#[test]
fn two_devices_hold_two_variables() {
    for (components, name, last) in [
        (["CPU:0", "CPU:1"], ANONYMOUS, [23.0, 18.0]),
        (["CPU:0", "CPU:0"], ANONYMOUS, [23.0, 18.0]),
        (["CPU:0", "CPU:0"], "shared", [21.0, 21.0]),
    ] {
        for packs_the_first_value in [false, true] {
            let context = Context::with_cpus(2).unwrap();
            let device =
                ParallelDevice::register(&context, "/job:localhost/replica:0/task:0/device:CUSTOM:0", &components)
                    .unwrap();
            let variable = Raw(context.clone(), handle(&context, &device, "", name));
            let expect = |values: [f32; 2]| {
                let read = variable.read().unwrap();
                assert_eq!(
                    (numbers(&device, &read), homes(&device, &read)),
                    (values.into(), components.map(String::from).into())
                );
            };
            let twenty =
                if packs_the_first_value { pack(&context, &device, &[20.0; 2]) } else { context.tensor(20f32) };
            variable.op("AssignVariableOp").input(&twenty).run().unwrap();
            expect([20.0, 20.0]);
            variable.op("AssignAddVariableOp").input(&pack(&context, &device, &[3.0, -2.0])).run().unwrap();
            expect(last);
            variable.op("DestroyResourceOp").run().unwrap();
        }
    }
}

#[test]
fn assignments_and_updates_check_dtype_and_shape() {
    let (variable, pair) = (Raw::new("v"), Tensor::vector(&[1f32, 2.0]));
    assert_eq!(variable.ask("VarIsInitializedOp"), Ok(false.into()));
    variable.update("AssignVariableOp", 1f32).unwrap();
    assert_eq!(variable.ask("VarIsInitializedOp"), Ok(true.into()));
    assert_eq!(code(variable.update("AssignVariableOp", 1i32)), InvalidArgument);
    let validated =
        variable.op("AssignVariableOp").attr("validate_shape", true).input(&variable.0.tensor(pair.clone())).run();
    assert_eq!(code(validated), InvalidArgument);
    variable.update("AssignVariableOp", pair.clone()).unwrap();
    assert_eq!(variable.ask("VariableShape"), Ok(Tensor::vector(&[2])));
    assert_eq!(code(variable.op("ReadVariableOp").attr("dtype", DType::I32).run()), InvalidArgument);
    for op in ["AssignAddVariableOp", "AssignSubVariableOp"] {
        assert_eq!(code(variable.update(op, 1f32)), InvalidArgument, "there is no broadcasting");
    }
    variable.op("DisableCopyOnRead").run().unwrap();
    variable.update("AssignSubVariableOp", Tensor::vector(&[0.5f32, 3.0])).unwrap();
    assert_eq!(variable.read().unwrap().value(), Ok(Tensor::vector(&[0.5f32, -1.0])));
}

#[test]
fn a_read_is_a_snapshot_and_an_update_is_in_place_without_one() {
    let (variable, ones) = (Raw::new(ANONYMOUS), Tensor::vector(&[1f32; 100]));
    let address = || variable.read().unwrap().value().unwrap().bytes().as_ptr();
    variable.update("AssignVariableOp", ones.clone()).unwrap();
    let snapshot = variable.read().unwrap();
    assert!(snapshot.value().unwrap().shares_memory(&ones));
    variable.update("AssignAddVariableOp", ones.clone()).unwrap();
    assert_eq!(snapshot.value(), Ok(Tensor::vector(&[1f32; 100])));
    let before = address();
    variable.update("AssignAddVariableOp", ones).unwrap();
    assert_eq!((address(), variable.read().unwrap().value()), (before, Ok(Tensor::vector(&[3f32; 100]))));
}

#[test]
fn an_op_runs_on_its_variables_device() {
    let (context, _) = pair();
    let [first, second, third] = context.cpus() else { unreachable!() };
    let variable = ResourceVariable::new(&context, second, &context.tensor(1f32)).unwrap();
    let moved = context.copy(variable.handle(), third).unwrap();
    assert_eq!((moved.device(), moved.backing_device()), (third, Ok(second)));
    let read = context.op("ReadVariableOp").attr("dtype", DType::F32).input(&moved).on(first).run_one().unwrap();
    assert_eq!(read.device(), second);
}

#[test]
fn handles_alias_when_device_container_and_name_match() {
    let (context, _) = pair();
    let raw = |(cpu, container, name): (usize, &str, &str)| {
        Raw(context.clone(), handle(&context, &context.cpus()[cpu], container, name))
    };
    for (first, second, aliases) in [
        ((0, "c", "a"), (0, "c", "a"), true),
        ((0, "c", "b"), (1, "c", "b"), false),
        ((0, "c", "d"), (0, "other", "d"), false),
        ((0, "c", "e"), (0, "c", "f"), false),
        ((0, "", "g"), (0, "localhost", "g"), true),
        ((0, "", ""), (0, "", ""), true),
        ((0, "", ANONYMOUS), (0, "", ANONYMOUS), false),
    ] {
        raw(first).update("AssignVariableOp", 1f32).unwrap();
        assert_eq!(raw(second).ask("VarIsInitializedOp"), Ok(aliases.into()), "{first:?} and {second:?}");
    }
}

#[test]
fn a_named_variable_exists_from_its_assignment_to_its_destruction() {
    let variable = Raw::new("v");
    assert_eq!(code(variable.read()), FailedPrecondition);
    assert_eq!(code(variable.update("AssignAddVariableOp", 1f32)), NotFound);
    assert_eq!(code(variable.ask("VariableShape")), NotFound);
    assert_eq!((variable.destroy(true), code(variable.destroy(false))), (Ok(()), NotFound));
    variable.update("AssignVariableOp", 1i32).unwrap();
    variable.destroy(false).unwrap();
    assert_eq!(code(variable.read()), FailedPrecondition);
    assert_eq!(variable.ask("VarIsInitializedOp"), Ok(false.into()));
    variable.update("AssignVariableOp", 2f32).unwrap();
    assert_eq!(variable.read().unwrap().item(), Ok(2f32));
}

#[test]
fn an_anonymous_variable_lives_as_long_as_its_handles() {
    let variable = Raw::new(ANONYMOUS);
    assert_eq!(code(variable.read()), FailedPrecondition);
    assert_eq!(code(variable.update("AssignAddVariableOp", 1f32)), InvalidArgument);
    assert_eq!(variable.ask("VariableShape"), Ok(Tensor::vector(&[0])));
    assert_eq!(code(variable.update("AssignVariableOp", 1i32)), InvalidArgument);
    assert_eq!((variable.destroy(true), variable.destroy(false)), (Ok(()), Ok(())));
    variable.update("AssignVariableOp", 1f32).unwrap();
    variable.destroy(false).unwrap();
    assert_eq!(variable.read().unwrap().item(), Ok(1f32));
    variable.update("AssignVariableOp", 2f32).unwrap();
    assert_eq!(variable.read().unwrap().item(), Ok(2f32));
}

#[test]
fn concurrent_functions_on_shared_variables_lose_nothing_and_tear_nothing() {
    let (context, _) = pair();
    let body = GraphBuilder::new().node("take", "AssignSubVariableOp", &["from", "amount"]).node(
        "give",
        "AssignAddVariableOp",
        &["to", "amount", "^take"],
    );
    context
        .add_function(body.function("Move(from: resource, to: resource, amount: float32)", &["^give"]).unwrap())
        .unwrap();
    let filled = |value: f32| context.tensor(Tensor::vector(&[value; 5000]));
    let accounts = [(); 2].map(|()| ResourceVariable::new(&context, &context.cpus()[0], &filled(0.0)).unwrap());
    thread::scope(|threads| {
        // Opposite orders would deadlock naive locking, and the same variable twice needs a plan of its own.
        for (from, to, amount) in [(0, 1, 3.0), (1, 0, 1.0), (0, 0, 7.0), (0, 1, 1.0)] {
            let (context, accounts, amount) = (&context, &accounts, filled(amount));
            threads.spawn(move || {
                for _ in 0..300 {
                    context
                        .op("Move")
                        .input(accounts[from].handle())
                        .input(accounts[to].handle())
                        .input(&amount)
                        .run()
                        .unwrap();
                    let seen: Vec<f32> = accounts[to].read().unwrap().value().unwrap().to_vec().unwrap();
                    assert!(seen.iter().all(|&value| value == seen[0]));
                }
            });
        }
    });
    assert_eq!(
        accounts.map(|account| account.read().unwrap().value()),
        [-900.0, 900.0].map(|total| filled(total).value())
    );
}
