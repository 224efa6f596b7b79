//! A device of one's own, alone and as a component.

use std::sync::{Arc, Mutex};

use ringstep::Code::*;
use ringstep::{
    Context, CustomDevice, CustomTensor, Device, Op, Outputs, ParallelDevice, PartialShape, Result, TensorHandle,
};

use crate::{code, pair};

/// Runs ops on another device and writes down their names. It swallows the results of `Abs`, and fails `Sqrt`.
struct Logging {
    target: Device,
    log: Arc<Mutex<Vec<String>>>,
}

struct Logged(TensorHandle);

impl CustomTensor for Logged {
    fn shape(&self) -> Result<PartialShape> {
        self.0.shape()
    }

    fn summary(&self) -> Result<String> {
        self.0.summary()
    }
}

fn unwrapped(tensor: &TensorHandle) -> &TensorHandle {
    tensor.downcast::<Logged>().map_or(tensor, |logged| &logged.0)
}

impl CustomDevice for Logging {
    fn execute(&self, device: &Device, op: &Op) -> Result<Outputs> {
        self.log.lock().unwrap().push(op.name().into());
        assert_ne!(op.name(), "Sqrt");
        let outputs = op.with_inputs(op.inputs().iter().map(|input| unwrapped(input))).on(&self.target).run_now()?;
        let kept = outputs.into_iter().filter(|_| op.name() != "Abs");
        Ok(kept.map(|output| TensorHandle::custom(device, output.dtype(), Logged(output))).collect())
    }

    fn copy_on(&self, device: &Device, context: &Context, tensor: &TensorHandle) -> Result<TensorHandle> {
        Ok(TensorHandle::custom(device, tensor.dtype(), Logged(context.copy(tensor, &self.target)?)))
    }

    fn copy_off(&self, _: &Device, tensor: &TensorHandle) -> Result<TensorHandle> {
        Ok(unwrapped(tensor).clone())
    }
}

fn logging(context: &Context) -> (Device, Arc<Mutex<Vec<String>>>) {
    let log = Arc::<Mutex<Vec<String>>>::default();
    let device = Logging { target: context.cpus()[1].clone(), log: log.clone() };
    (context.register_device("/job:elsewhere/replica:0/task:3/device:LOG:0", device).unwrap(), log)
}

#[test]
fn a_custom_device_gets_its_ops_and_copies() {
    let (context, _) = pair();
    let (device, log) = logging(&context);
    let x = context.copy(&context.tensor(3f32), &device).unwrap();
    let square = context.op("Mul").input(&x).input(&x).on(&device).run_one().unwrap();
    let negated = context.op("Neg").input(&square).on(&context.cpus()[0]).run_one().unwrap();
    assert_eq!((square.device(), negated.item()), (&device, Ok(-9f32)));
    assert_eq!(*log.lock().unwrap(), ["Mul"]);
}

#[test]
fn components_in_other_tasks_show_their_full_names() {
    let (context, _) = pair();
    let name = logging(&context).0.name().to_owned();
    assert_eq!(code(context.device(&name)), NotFound, "a device that nothing holds is gone");
    let (custom, _) = logging(&context);
    let ids = ParallelDevice::new(&context, &["CPU:0", custom.name()]).unwrap().device_ids().unwrap();
    let expected =
        r#"{"/job:localhost/replica:0/task:0/device:CPU:0": 0, "/job:elsewhere/replica:0/task:3/device:LOG:0": 1}"#;
    assert_eq!(ids.summary().unwrap(), expected);
}

#[test]
fn a_miscount_is_internal_unless_it_would_hide_a_real_error() {
    let (context, _) = pair();
    let (custom, _) = logging(&context);
    let device = ParallelDevice::new(&context, &["CPU:0", custom.name()]).unwrap();
    let (number, text) = (context.tensor(4f32), context.tensor(ringstep::Tensor::string("a")));
    assert_eq!(code(device.op("Abs").input(&number).run()), Internal);
    assert_eq!(code(device.op("Abs").input(&text).run()), InvalidArgument);
    assert_eq!(code(device.op("Sqrt").input(&number).run()), Internal, "a component's panic is an error");
    assert_eq!(device.unpack(&device.op("Neg").input(&number).run_one().unwrap()).unwrap()[1].item(), Ok(-4f32));
}
