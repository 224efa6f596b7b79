//! Checks variables and collectives on a parallel device: `check_devices CPU:0 GPU:0`.
//!
//! The devices come in the order of their names, which is that of their ranks. With `--cards 0,0` first, the logical
//! GPUs are on those cards. It needs a GPU, or the simulator in `tests/gpu/`.

use ringstep::{Context, ContextOptions, DType, ParallelDevice, ResourceVariable, Result, Tensor, TensorHandle};

/// Small tensors pass through the host at every op, and large ones stay on their GPU.
const SIZES: [usize; 2] = [2, 60_000];

struct Subject {
    context: Context,
    device: ParallelDevice,
    size: usize,
}

impl Subject {
    /// A vector on each component, which holds that component's value throughout.
    fn pack(&self, values: [f32; 2]) -> Result<TensorHandle> {
        let part = |at: usize| {
            let tensor = self.context.tensor(Tensor::vector(&vec![values[at]; self.size]));
            self.context.copy(&tensor, &self.device.components()[at])
        };
        self.device.pack(&[part(0)?, part(1)?])
    }

    /// Each component must hold its values, each repeated `times`.
    #[track_caller]
    fn expect(&self, tensor: &TensorHandle, times: usize, expected: [&[f32]; 2]) -> Result<()> {
        for ((part, component), expected) in
            self.device.unpack(tensor)?.iter().zip(self.device.components()).zip(expected)
        {
            let (got, repeated) = (part.value()?, expected.iter().flat_map(|&value| vec![value; times]));
            assert!(got.to_vec::<f32>()?.into_iter().eq(repeated), "{component} has {got:?}, not {expected:?}");
            assert_eq!(part.backing_device()?, component);
        }
        Ok(())
    }

    fn variables(&self) -> Result<()> {
        let (size, variable) = (self.size, ResourceVariable::new(&self.context, &self.device, &self.pack([20.0; 2])?)?);
        let before = variable.read()?;
        // One component's variable changes alone, wherever the op is placed.
        let handles = self.device.unpack(variable.handle())?;
        let change = self.context.tensor(Tensor::vector(&vec![-2f32; size]));
        self.context.op("AssignAddVariableOp").input(&handles[1]).input(&change).run()?;
        assert_eq!(handles[1].backing_device()?, &self.device.components()[1]);
        self.expect(&variable.read()?, size, [&[20.0], &[18.0]])?;
        for _ in 0..4 {
            variable.assign_add(&self.pack([1.0, 2.0])?)?;
        }
        let square = self.device.op("Mul").input(&variable.read()?).input(&variable.read()?).run_one()?;
        self.expect(&square, size, [&[576.0], &[676.0]])?;
        self.expect(&before, size, [&[20.0], &[20.0]])?;

        // Each component takes the other's part, and the strings stay on the host.
        let mut parts = self.device.unpack(&square)?;
        parts.reverse();
        self.expect(&self.device.op("Neg").input(&self.device.pack(&parts)?).run_one()?, size, [&[-676.0], &[-576.0]])?;
        let texts = self.device.op("AsString").attr("precision", 0).input(&square).run_one()?;
        self.expect(&self.device.op("StringToNumber").input(&texts).run_one()?, size, [&[576.0], &[676.0]])
    }

    fn collectives(&self, instances: &mut std::ops::RangeFrom<i32>) -> Result<()> {
        let (size, x) = (self.size, self.pack([3.0, 5.0])?);
        let mut run = |name: &str, reduction: Option<[&str; 2]>, x: &TensorHandle| {
            let keys = [2, 1, instances.next().unwrap_or_default()].map(|key| self.context.tensor(key));
            let op = self.device.op(name).input(x).input_list(&keys);
            reduction
                .into_iter()
                .fold(op, |op, [merge, last]| op.attr("merge_op", merge).attr("final_op", last))
                .run_one()
        };
        for (reduction, result) in [(["Add", "Id"], 8.0), (["Add", "Div"], 4.0), (["Max", "Id"], 5.0)] {
            self.expect(&run("CollectiveReduceV2", Some(reduction), &x)?, size, [&[result]; 2])?;
        }
        let whole = self.device.op("Cast").attr("DstT", DType::I64).input(&x).run_one()?;
        self.expect(&run("CollectiveReduceV2", Some(["Add", "Id"]), &whole)?, size, [&[8.0]; 2])?;
        let gathered = run("CollectiveGatherV2", None, &x)?;
        self.expect(&gathered, size, [&[3.0, 5.0]; 2])?;
        self.expect(&run("CollectiveReduceScatterV2", Some(["Add", "Id"]), &gathered)?, size, [&[6.0], &[10.0]])?;
        self.expect(&run("CollectiveAllToAllV2", None, &x)?, size / 2, [&[3.0, 5.0]; 2])?;

        let (keys, shape) =
            ([2, 1, instances.next().unwrap_or_default()].map(|key| self.context.tensor(key)), [size as i32]);
        let ([receiver, sender], parts) = ([0, 1].map(|at| &self.device.components()[at]), self.device.unpack(&x)?);
        let received = std::thread::scope(|scope| {
            scope.spawn(|| {
                self.context.op("CollectiveBcastSendV2").input(&parts[1]).input_list(&keys).on(sender).run_one()
            });
            let shape = self.context.tensor(Tensor::vector(&shape));
            self.context
                .op("CollectiveBcastRecvV2")
                .attr("T", DType::F32)
                .input_list(&keys)
                .input(&shape)
                .on(receiver)
                .run_one()
        })?;
        assert_eq!(received.value()?, parts[1].value()?);
        self.expect(&x, size, [&[3.0], &[5.0]])
    }
}

fn main() -> Result<()> {
    let (mut names, mut options) = (Vec::from_iter(std::env::args().skip(1)), ContextOptions::default());
    if let [flag, cards, ..] = &names[..]
        && flag == "--cards"
    {
        options.gpu_devices = Some(cards.split(',').map(|card| card.parse().expect("a card is a number")).collect());
        names.drain(..2);
    }
    assert_eq!(names.len(), 2, "usage: check_devices [--cards N,N] DEVICE DEVICE");
    let (context, mut instances) = (Context::new(&options)?, 0..);
    let device = ParallelDevice::new(&context, &names)?;
    for size in SIZES {
        let subject = Subject { context: context.clone(), device: device.clone(), size };
        subject.variables()?;
        subject.collectives(&mut instances)?;
    }
    println!("variables and collectives work on {}", names.join(" and "));
    Ok(())
}
