//! A kernel's arguments, and which of them must not be used at the same time.

use std::ops::Range;

use ringstep_tensor::DType;

use crate::view::{Place, View};

/// One argument, and the bytes around it that are used.
#[derive(Clone)]
pub(crate) struct Pointer {
    pub place: Place,
    pub dtype: DType,
    pub bytes: Range<isize>,
    pub is_written: bool,
    /// Its views, if each position of a pass uses only its own element of each.
    views: Option<Vec<View>>,
}

fn hull(a: &Range<isize>, b: &Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// The bytes of a view that its first `span` positions use, and how far on those of each next `span` are.
fn by_blocks(view: &View, span: usize) -> Option<(Range<isize>, isize)> {
    let mut first = view.layout.collapsed();
    let (size, stride) = first.axes.first_mut()?;
    let inner = view.count() / *size;
    *size = span.is_multiple_of(inner).then_some(span / inner)?;
    let step = *stride * (*size * view.dtype.size()) as isize;
    Some((view.place.at_first(&view.with(first).extent()), step))
}

impl Pointer {
    /// For a view of which any thread may use any element.
    pub fn to(view: &View, is_written: bool) -> Self {
        Self { place: view.place.clone(), dtype: view.dtype, bytes: view.extent(), is_written, views: None }
    }

    /// For a view with an element for each position of a pass.
    pub fn by_position(view: &View, is_written: bool) -> Self {
        Self { views: Some(vec![view.clone()]), ..Self::to(view, is_written) }
    }

    /// Adds the uses of another pointer to the same place.
    pub fn absorb(&mut self, other: Self) {
        self.bytes = hull(&self.bytes, &other.bytes);
        self.is_written |= other.is_written;
        self.views = self.views.take().zip(other.views).map(|(ours, theirs)| [ours, theirs].concat());
    }

    /// Whether it matters which of the two is used first, within one step of any loops around them.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let locate = if self.place.loops == other.place.loops { Place::at_first } else { Place::swept };
        let [ours, theirs] = [self, other].map(|pointer| locate(&pointer.place, &pointer.bytes));
        let overlap = self.place.base == other.place.base && ours.start < theirs.end && theirs.start < ours.end;
        overlap && (self.is_written || other.is_written)
    }

    /// Whether a byte that both use belongs to the same block in both, if each block takes so many positions of either.
    pub fn meets_only_within_blocks(&self, span: usize, other: &Self, other_span: usize) -> bool {
        let (Some(ours), Some(theirs)) = (&self.views, &other.views) else { return false };
        let keep_step = |one: &View, another: &View| {
            let blocks = by_blocks(one, span).zip(by_blocks(another, other_span));
            blocks.is_some_and(|((a, step), (b, other_step))| step == other_step && hull(&a, &b).len() as isize <= step)
        };
        self.place.loops == other.place.loops
            && ours.iter().all(|one| theirs.iter().all(|another| keep_step(one, another)))
    }
}
