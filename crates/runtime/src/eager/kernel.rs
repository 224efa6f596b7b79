//! The cache of programs behind eager ops.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use parking_lot::RwLock;
use ringstep_ops::{Attr, Attrs, FunctionRef, OpDef, Program};
use ringstep_tensor::{Context as _, DType, Result, bail};
use rustc_hash::{FxHashMap, FxHasher};

use super::Op;
use crate::TensorHandle;
use crate::graph::Runner;

/// The cache starts afresh at this size, which only programs that make up attributes as they go reach.
const CAPACITY: usize = 2048;

/// The program for an op or function with given attributes and input dtypes.
pub(super) struct Kernel {
    name: String,
    attrs: Attrs,
    replicas: Option<usize>,
    pub runner: Runner,
    /// Whether it is one op that never waits, so that its cost follows from its inputs.
    pub is_simple: bool,
}

#[derive(Default)]
pub(crate) struct Kernels(RwLock<FxHashMap<u64, Arc<Kernel>>>);

impl Kernel {
    pub fn of(op: &Op) -> Result<Arc<Self>> {
        let (cache, dtypes) = (&op.context().0.kernels.0, || op.inputs().iter().map(|input| input.dtype()));
        let mut hasher = FxHasher::default();
        (op.name(), op.attrs(), op.replicas).hash(&mut hasher);
        dtypes().for_each(|dtype| dtype.hash(&mut hasher));
        let matches = |kernel: &&Arc<Self>| {
            (&kernel.name[..], &kernel.attrs, kernel.replicas) == (op.name(), op.attrs(), op.replicas)
                && dtypes().eq(kernel.runner.program.input_dtypes().iter().copied())
        };
        if let Some(kernel) = cache.read().get(&hasher.finish()).filter(matches) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(Self::build(op)?);
        // A tensor in an attribute may be large, and is rarely seen twice.
        if !op.attrs().iter().any(|(_, attr)| matches!(attr, Attr::Tensor(_))) {
            let mut cache = cache.write();
            if cache.len() >= CAPACITY {
                cache.clear();
            }
            cache.insert(hasher.finish(), kernel.clone());
        }
        Ok(kernel)
    }

    fn build(op: &Op) -> Result<Self> {
        let (name, library) = (op.name(), op.context().library());
        let (dtypes, mut attrs): (Vec<_>, _) =
            (op.inputs().iter().copied().map(TensorHandle::dtype).collect(), op.attrs().clone());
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
        let calls = |op: &OpDef| op.signature().attrs.iter().any(|attr| attr.kind == ringstep_ops::AttrKind::Func);
        let is_simple = declared.is_some_and(|op| !calls(op)) && !program.may_wait();
        // One op has nothing to gain from replicas: its kernel is split among the threads instead.
        let runner = Runner::new(program, op.replicas.or(is_simple.then_some(1)));
        Ok(Self { name: name.into(), attrs: op.attrs().clone(), replicas: op.replicas, runner, is_simple })
    }

    pub fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.runner.program.outputs().iter().map(|&slot| self.runner.program.dtypes()[slot])
    }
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
