//! The table of ops.

use std::sync::{LazyLock, OnceLock};

use ringstep_tensor::Result;
use rustc_hash::FxHashMap;

use crate::{Lowering, OpSignature, families};

/// Emits one op's primitives and outputs.
pub(crate) type Lower = for<'a, 'b> fn(&mut Lowering<'a, 'b>) -> Result<()>;

/// How an op runs.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// As primitives, in a plan that is kept for the same shapes and the same values of the inputs that it asks for.
    Lowered(Lower),
    /// As `Lowered`, and it only passes strings on, so that it need not know them.
    Forwarding(Lower),
    /// On its inputs' values between plans, because its results' shapes depend on them.
    Host(Lower),
    /// By the runtime, which owns what it acts on.
    Runtime,
    /// As `Runtime`, and it may wait for another thread or process.
    Waiting,
}

/// One op: its signature and its kernel.
pub struct OpDef {
    declaration: &'static str,
    signature: OnceLock<OpSignature>,
    /// How the op runs.
    pub kernel: Kernel,
}

static OPS: LazyLock<FxHashMap<&'static str, OpDef>> = LazyLock::new(|| {
    let mut registry = Registry(FxHashMap::default());
    families::declare(&mut registry);
    registry.0
});

impl OpDef {
    /// The op with this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        OPS.get(name)
    }

    /// Every op, sorted by name.
    pub fn all() -> Vec<&'static Self> {
        let mut ops: Vec<_> = OPS.values().collect();
        ops.sort_by_key(|op| op.name());
        ops
    }

    /// The op's name.
    pub fn name(&self) -> &'static str {
        name_in(self.declaration)
    }

    /// The signature in the notation that [`OpSignature::parse`] reads.
    pub fn declaration(&self) -> &'static str {
        self.declaration
    }

    /// The op's arguments and attributes.
    pub fn signature(&self) -> &OpSignature {
        let malformed = || panic!("malformed declaration: {}", self.declaration);
        self.signature.get_or_init(|| OpSignature::parse(self.declaration).unwrap_or_else(malformed))
    }
}

fn name_in(declaration: &str) -> &str {
    declaration.split_once('(').map_or(declaration, |(name, _)| name)
}

/// Collects the declarations of the op families.
pub(crate) struct Registry(FxHashMap<&'static str, OpDef>);

impl Registry {
    /// Declares an op that is lowered onto primitives.
    pub fn op(&mut self, declaration: &'static str, lower: Lower) {
        self.declare(declaration, Kernel::Lowered(lower));
    }

    /// Declares an op with any kind of kernel.
    pub fn declare(&mut self, declaration: &'static str, kernel: Kernel) {
        let op = OpDef { declaration, signature: OnceLock::new(), kernel };
        assert!(self.0.insert(op.name(), op).is_none(), "declared twice: {declaration}");
    }
}
