//! The cache of programs behind eager ops.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::RwLock;
use ringstep_ops::{Attr, Attrs, FunctionRef, OpDef, Program};
use ringstep_tensor::{Context as _, DType, Result, Tensor, bail};
use rustc_hash::{FxHashMap, FxHasher};

use super::Op;
use crate::graph::{Runner, Scope};
use crate::remote::{RemoteOp, fetch_values};
use crate::{Context, Device};

/// The cache starts afresh at this size, which only programs that make up attributes as they go reach.
const CAPACITY: usize = 2048;

/// The program for an op or function with given attributes and input dtypes.
pub(crate) struct Kernel {
    name: String,
    attrs: Attrs,
    replicas: Option<usize>,
    pub runner: Runner,
    /// Whether it is one op that never waits, so that its cost follows from its inputs.
    pub is_simple: bool,
}

#[derive(Default)]
pub(crate) struct Kernels(RwLock<FxHashMap<u64, Arc<Kernel>>>);

impl Kernels {
    pub fn clear(&self) {
        self.0.write().clear();
    }
}

impl Kernel {
    pub fn of(op: &Op) -> Result<Arc<Self>> {
        Self::find(op.context(), op.name(), op.attrs(), op.replicas, op.inputs().iter().map(|input| input.dtype()))
    }

    pub fn find(
        context: &Context,
        name: &str,
        attrs: &Attrs,
        replicas: Option<usize>,
        dtypes: impl Iterator<Item = DType> + Clone,
    ) -> Result<Arc<Self>> {
        let (cache, mut hasher) = (&context.0.kernels.0, FxHasher::default());
        (name, attrs, replicas).hash(&mut hasher);
        dtypes.clone().for_each(|dtype| dtype.hash(&mut hasher));
        let matches = |kernel: &&Arc<Self>| {
            (&kernel.name[..], &kernel.attrs, kernel.replicas) == (name, attrs, replicas)
                && dtypes.clone().eq(kernel.runner.program.input_dtypes().iter().copied())
        };
        if let Some(kernel) = cache.read().get(&hasher.finish()).filter(matches) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(Self::build(context, name, attrs, replicas, dtypes.collect())?);
        // A tensor in an attribute may be large, and is rarely seen twice.
        if !attrs.iter().any(|(_, attr)| matches!(attr, Attr::Tensor(_))) {
            let mut cache = cache.write();
            if cache.len() >= CAPACITY {
                cache.clear();
            }
            cache.insert(hasher.finish(), kernel.clone());
        }
        Ok(kernel)
    }

    fn build(
        context: &Context,
        name: &str,
        given: &Attrs,
        replicas: Option<usize>,
        dtypes: Vec<DType>,
    ) -> Result<Self> {
        let (library, mut attrs) = (context.library(), given.clone());
        let declared = OpDef::find(name);
        let program = match declared {
            Some(declared) => {
                declared.signature().infer(&mut attrs, &dtypes).context(|| name)?;
                Arc::new(Program::of_op(declared, attrs)?)
            }
            None if library.find(name).is_some() => {
                library.signature(name)?.infer(&mut attrs, &dtypes).context(|| name)?;
                library.instantiate(&FunctionRef { name: name.into(), attrs })?
            }
            None => bail!(NotFound, "there is no op or function named {name}"),
        };
        check_inputs(&dtypes, program.input_dtypes()).context(|| name)?;
        let is_simple = !is_call(name) && !program.may_wait();
        // One op has nothing to gain from replicas: its kernel is split among the threads instead.
        let runner = Runner::new(program, replicas.or(is_simple.then_some(1)));
        Ok(Self { name: name.into(), attrs: given.clone(), replicas, runner, is_simple })
    }

    /// Runs on a device of any task, with inputs on any tasks. The results stay with the device.
    pub fn call_on(&self, scope: &Scope, device: &Device, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        scope.check_cancellation()?;
        let inputs = Vec::from_iter(inputs.iter().copied().cloned());
        if !device.is_remote() {
            return self.runner.call(&Scope { device, ..*scope }, &fetch_values(inputs, scope.cancellation)?);
        }
        let op = RemoteOp { fetched: 0, replicas: self.replicas, ..RemoteOp::new(&self.name, &self.attrs, &inputs) };
        op.within(scope).run_on(device)
    }

    pub fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.runner.program.outputs().iter().map(|&slot| self.runner.program.dtypes()[slot])
    }
}

/// Whether an op of this name is a function, or calls one.
pub(super) fn is_call(name: &str) -> bool {
    OpDef::find(name).is_none_or(|op| op.signature().attrs.iter().any(|attr| attr.kind == ringstep_ops::AttrKind::Func))
}

fn check_inputs(given: &[DType], expected: &[DType]) -> Result<()> {
    ringstep_tensor::ensure!(
        given.len() == expected.len(),
        "expected {} inputs but got {}",
        expected.len(),
        given.len()
    );
    match given.iter().zip(expected).position(|(given, expected)| given != expected) {
        Some(index) => bail!(InvalidArgument, "input {index} must be {} but is {}", expected[index], given[index]),
        None => Ok(()),
    }
}
