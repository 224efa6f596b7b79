//! The arguments of a collective.

use std::time::Duration;

use ringstep_tensor::{DType, Result, ensure, error};
use ringstep_threads::Cancellation;

/// What every collective is told. Members must agree on `dtype`, `shape` and `key`.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The type of the elements.
    pub dtype: DType,
    /// The shape of this member's input.
    pub shape: &'a [usize],
    /// Tells this collective from its neighbours, so that members who are out of step get an error.
    pub key: u64,
    /// How long to wait for the other members, and then again for the transfers. By default the group's
    /// [`Patience`](crate::Patience) decides.
    pub timeout: Option<Duration>,
    /// Stops the wait for the other members, and leaves the group usable. Over links, what was sent cannot be taken
    /// back, so there a call that is cancelled after it began fails the group.
    pub cancellation: Option<&'a Cancellation>,
}

impl<'a> Call<'a> {
    /// A call with key 0, no timeout of its own and no cancellation.
    pub const fn new(dtype: DType, shape: &'a [usize]) -> Self {
        Self { dtype, shape, key: 0, timeout: None, cancellation: None }
    }

    /// Checks that the input, of this many bytes, has the call's dtype and shape.
    pub(crate) fn check_input(&self, bytes: usize) -> Result<()> {
        let Self { dtype, shape, .. } = self;
        ensure!(dtype.is_plain(), "a collective cannot carry {dtype}");
        let expected = shape.iter().fold(dtype.size(), |product, &size| product.saturating_mul(size));
        ensure!(bytes == expected, "the input has {bytes} bytes, but {dtype}{shape:?} has {expected}");
        Ok(())
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancellation.is_some_and(Cancellation::is_cancelled)
    }
}

/// How two members' values become one. `Min` and `Max` propagate NaN, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Merge {
    Add,
    Mul,
    Min,
    Max,
}

impl Merge {
    /// Every merge op.
    pub const ALL: [Self; 4] = [Self::Add, Self::Mul, Self::Min, Self::Max];

    /// The one that TensorFlow's `merge_op` calls so.
    pub fn from_name(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|merge| format!("{merge:?}") == name);
        found.ok_or_else(|| error!(InvalidArgument, "the merge op {name:?} is not Add, Mul, Min or Max"))
    }
}

/// What happens to a value once all members are in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Finish {
    /// Nothing.
    Id,
    /// It is divided by the number of members, in its own dtype.
    Div,
}

impl Finish {
    /// Every final op.
    pub const ALL: [Self; 2] = [Self::Id, Self::Div];

    /// The one that TensorFlow's `final_op` calls so.
    pub fn from_name(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|finish| format!("{finish:?}") == name);
        found.ok_or_else(|| error!(InvalidArgument, "the final op {name:?} is not Id or Div"))
    }
}

/// How many rings share a reduction, and where each starts. This decides the order in which floats are rounded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subdivisions {
    /// One ring for each offset; none means the single offset 0.
    Offsets(Vec<i64>),
    /// TensorFlow's `max_subdivs_per_device`: chosen from the tensor's size. -1 gives one ring, and 0 means 2.
    MaxPerDevice(i64),
}

/// How a reduction combines the members' tensors. Members must agree on all of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Reduction {
    pub merge: Merge,
    pub finish: Finish,
    pub subdivisions: Subdivisions,
}

impl Reduction {
    /// The sum.
    pub const SUM: Self = Self::new(Merge::Add, Finish::Id);
    /// The sum, divided by the number of members.
    pub const MEAN: Self = Self::new(Merge::Add, Finish::Div);

    /// A reduction over a single ring.
    pub const fn new(merge: Merge, finish: Finish) -> Self {
        Self { merge, finish, subdivisions: Subdivisions::MaxPerDevice(-1) }
    }
}
