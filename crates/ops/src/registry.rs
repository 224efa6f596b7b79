//! The table of ops.

use std::sync::{LazyLock, OnceLock};

use ringstep_tensor::{DType, Result};
use rustc_hash::FxHashMap;

use crate::{ArgType, AttrKind, Attrs, FromAttr, Lowering, OpSignature, control, families, variants};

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
    /// As `Host`, so that no plan depends on a length that changes with the data; but as `Lowered` where a gradient
    /// may be taken through it.
    Indexed(Lower),
    /// As primitives if all that it needs is known while tracing, and else by the runtime.
    Control(Lower),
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

static OPS: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    families::declare(&mut registry);
    control::declare(&mut registry);
    variants::declare(&mut registry);
    registry
});

impl OpDef {
    /// The op with this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        OPS.ops.get(name)
    }

    /// The op itself, or the form that it has for the dtype in its attribute `T`.
    pub(crate) fn for_attrs(&'static self, attrs: &Attrs) -> &'static Self {
        attrs
            .find("T")
            .and_then(DType::from_attr)
            .and_then(|dtype| OPS.for_dtypes.get(&(self.name(), dtype)))
            .unwrap_or(self)
    }

    /// Whether running it can matter even if nothing uses its results.
    pub fn is_stateful(&self) -> bool {
        let OpSignature { inputs, outputs, attrs, .. } = self.signature();
        matches!(self.kernel, Kernel::Runtime | Kernel::Waiting)
            || outputs.is_empty()
            || self.has_stream()
            || inputs.iter().any(|input| input.is_ref || input.ty == ArgType::Fixed(DType::Resource))
            || attrs.iter().any(|attr| attr.kind == AttrKind::Func)
    }

    /// Whether it draws from a random stream of its own.
    pub(crate) fn has_stream(&self) -> bool {
        self.declaration.contains("seed2: int")
    }

    /// Every op, sorted by name.
    pub fn all() -> Vec<&'static Self> {
        let mut ops: Vec<_> = OPS.ops.values().collect();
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
#[derive(Default)]
pub(crate) struct Registry {
    ops: FxHashMap<&'static str, OpDef>,
    for_dtypes: FxHashMap<(&'static str, DType), OpDef>,
}

impl Registry {
    /// Declares an op that is lowered onto primitives.
    pub fn op(&mut self, declaration: &'static str, lower: Lower) {
        self.declare(declaration, Kernel::Lowered(lower));
    }

    /// Declares what an op that is declared for numbers does with strings or variants.
    pub fn declare_for(&mut self, dtype: DType, declaration: &'static str, kernel: Kernel) {
        self.for_dtypes
            .insert((name_in(declaration), dtype), OpDef { declaration, signature: OnceLock::new(), kernel });
    }

    /// Declares an op with any kind of kernel.
    pub fn declare(&mut self, declaration: &'static str, kernel: Kernel) {
        let op = OpDef { declaration, signature: OnceLock::new(), kernel };
        assert!(self.ops.insert(op.name(), op).is_none(), "declared twice: {declaration}");
    }
}
