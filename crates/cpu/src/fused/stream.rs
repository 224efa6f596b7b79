//! How each load, store and reduction of a group meets the code that computes it.
//!
//! Positions form rows. An operand that is contiguous or constant along each row is used where it is. Any other is
//! *staged*: gathered into a small buffer before the code runs, or written out from one after it.

use num_integer::gcd;
use ringstep_ir::schedule::{Group, Op};
use ringstep_ir::{BinaryOp, Layout};
use ringstep_tensor::DType;

use super::CHUNK;
use super::machine::MAX_TILE;
use super::sparse::Sparse;
use crate::view::{Locator, View};

/// The longest repeating pattern, such as a bias, that is laid out once instead of being staged for each chunk.
const MAX_PERIOD: usize = 2048;
/// Shorter rows fill no vector.
const MIN_ROW: usize = 8;
/// From this length on, starting and ending a row costs little.
const LONG_ROW: usize = 64;

pub(super) enum Kind {
    /// A load or store in place. The register machine stages a last, partial tile.
    Direct {
        is_load: bool,
    },
    /// The same elements again after this many positions. They are laid out once, for a chunk at any phase.
    Repeating(usize),
    /// A load that repeats only within each span, such as an example's own scales. Each part lays it out for each span.
    Cycling(Cycle),
    /// Any other load.
    Gathered,
    /// Any other store.
    Scattered,
    Sparse(Box<Sparse>),
    /// A reduction. One whose result repeats is first totalled by column.
    Folded {
        op: BinaryOp,
        cycle: Option<Cycle>,
        is_staged: bool,
    },
}

/// Within each `span` of positions, the same elements come again after `period`.
#[derive(Clone, Copy)]
pub(super) struct Cycle {
    pub period: usize,
    pub span: usize,
}

impl Cycle {
    /// The cycle of a layout's outermost broadcast axis that has a short enough period.
    fn of(layout: &Layout) -> Option<Self> {
        let mut period = layout.count();
        for &(size, stride) in &layout.axes {
            let span = period;
            period = span.checked_div(size)?;
            if stride == 0 && period <= MAX_PERIOD {
                return Some(Self { period, span });
            }
        }
        layout.axes.is_empty().then_some(Self { period: 1, span: 1 })
    }

    /// The floats that hold it for a chunk at any phase.
    pub fn laid_out_len(self) -> usize {
        self.period + CHUNK
    }

    /// Whether a span repays laying it out, or moving its column totals to the result.
    fn is_long(self) -> bool {
        self.span > 4 * self.laid_out_len()
    }
}

/// How the code moves through a stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Walk {
    /// To the next element at each position.
    Along,
    /// At each row.
    ByRow,
    Still,
}

pub(super) struct Stream {
    pub kind: Kind,
    pub view: View,
    pub walk: Walk,
    /// Bytes from one row to the next, where the code finds the stream.
    pub row_step: isize,
    pub is_bool: bool,
    /// Whether this is the result of the product that the kernel is an epilogue of.
    pub in_product: bool,
    /// Where its buffer is: in the shared scratch for a repeating load, and else in each part's.
    pub stage: usize,
    /// For a reduction, where each part keeps its column totals, and its own result if it is not the first part.
    pub columns: usize,
    pub private: usize,
}

/// A group's streams, and the rows that suit them.
pub(super) struct Streams {
    pub all: Vec<Stream>,
    /// Positions in a row.
    pub width: usize,
    /// Positions in a stretch of rows that are evenly spaced in every stream.
    pub plane: usize,
    /// No chunk goes past a multiple of one of these, where a cycle ends.
    pub spans: Vec<usize>,
}

/// The size of the innermost axis, if the code can walk it.
fn walkable(layout: &Layout) -> Option<usize> {
    let &(size, stride) = layout.axes.last().unwrap_or(&(1, 1));
    (matches!(stride, 0 | 1) && (size >= MIN_ROW || layout.axes.len() <= 1)).then_some(size)
}

/// The length of the rows: as long as the operands allow, or all positions if rows would gain nothing.
fn row_width(count: usize, layouts: &[&Layout]) -> usize {
    let strided = || layouts.iter().filter(|layout| layout.axes.len() > 1 && walkable(layout).is_some());
    let mut width = strided().filter_map(|layout| walkable(layout)).fold(count, gcd);
    if width < LONG_ROW && count > 4 * CHUNK {
        let can_be_laid_out = |layout| Cycle::of(layout).is_some_and(|cycle| cycle.span == count || cycle.is_long());
        let in_place = strided().filter(|layout| !can_be_laid_out(layout));
        width = in_place.filter_map(|layout| walkable(layout)).fold(count, gcd);
    }
    if width < MIN_ROW { count } else { width }
}

/// Reserves whole tiles at the end of a scratch space of `len` floats.
pub(super) fn reserve(len: &mut usize, floats: usize) -> usize {
    std::mem::replace(len, *len + floats.next_multiple_of(MAX_TILE))
}

impl Streams {
    /// The register machine takes only contiguous 32-bit operands in place, and folds nothing.
    pub fn new(group: &Group, locator: &Locator, product: Option<usize>, is_native: bool) -> Self {
        let count = group.count;
        let accesses = group.ops.iter().filter_map(|op| Some((op, op.access()?)));
        let located: Vec<_> = accesses.map(|(op, access)| (op, access, locator.view(access))).collect();
        let walked = located.iter().filter(|(op, ..)| !matches!(op, Op::Sparse { .. }));
        let layouts: Vec<_> = walked.map(|(.., view)| &view.layout).collect();
        let (width, mut plane) = (if is_native { row_width(count, &layouts) } else { count }, count);
        let (mut all, mut spans) = (Vec::new(), Vec::new());
        for (op, access, view) in located {
            let (layout, is_bool) = (&view.layout, access.dtype == DType::Bool);
            let fits = match is_native {
                true => walkable(layout).is_some_and(|size| size.is_multiple_of(width)),
                false => layout.is_contiguous() && !is_bool,
            };
            let kind = match (op, Cycle::of(layout)) {
                (Op::Sparse { indices, rows }, _) => Kind::Sparse(Sparse::new(count, indices, rows, locator).into()),
                (&Op::Reduce(op, ..), cycle) => {
                    let cycle = cycle.filter(|cycle| cycle.is_long() && (cycle.span == count || !fits));
                    Kind::Folded { op, cycle, is_staged: !is_native || (cycle.is_none() && !fits) }
                }
                _ if fits => Kind::Direct { is_load: matches!(op, Op::Load(_)) },
                (Op::Store(..), _) => Kind::Scattered,
                (_, Some(cycle)) if cycle.span == count => Kind::Repeating(cycle.period),
                (_, Some(cycle)) if cycle.is_long() => Kind::Cycling(cycle),
                _ => Kind::Gathered,
            };
            if let Kind::Cycling(cycle) | Kind::Folded { cycle: Some(cycle), .. } = kind {
                spans.extend(Some(cycle.span).filter(|span| *span < count && !spans.contains(span)));
            }
            let in_product = product == Some(access.buffer);
            let (walk, row_step) = (Walk::Along, (width * size_of::<f32>()) as isize);
            let mut stream =
                Stream { kind, view, walk, row_step, is_bool, in_product, stage: 0, columns: 0, private: 0 };
            if stream.is_in_place() {
                plane = gcd(plane, stream.follow_rows(width));
            }
            all.push(stream);
        }
        Self { all, width, plane, spans }
    }
}

impl Stream {
    /// Whether the code reaches the operand itself, or for a reduction its part's result.
    pub fn is_in_place(&self) -> bool {
        matches!(self.kind, Kind::Direct { .. } | Kind::Folded { cycle: None, is_staged: false, .. })
    }

    pub fn element_size(&self) -> usize {
        if self.is_bool { 1 } else { size_of::<f32>() }
    }

    /// The number of elements in a reduction's result.
    pub fn result_len(&self) -> usize {
        self.view.layout.axes.iter().filter(|axis| axis.1 != 0).map(|axis| axis.0).product()
    }

    /// Sets how an operand in place is walked, and returns for how many positions its rows are evenly spaced.
    fn follow_rows(&mut self, width: usize) -> usize {
        let (stride, plane) = match self.view.layout.axes[..] {
            [.., (rows, stride), (size, _)] if size == width => (stride, rows * size),
            [.., (size, stride)] => (stride * width as isize, size),
            [] => (0, 1),
        };
        self.row_step = stride * self.element_size() as isize;
        self.walk = match (&self.view.layout.axes[..], &self.kind) {
            ([(_, 0)], Kind::Direct { .. }) => Walk::Still,
            ([.., (_, 0)], _) => Walk::ByRow,
            _ => Walk::Along,
        };
        plane
    }

    /// The address of a position's element.
    #[inline(always)]
    pub fn address(&self, mut position: usize) -> usize {
        let Layout { offset, axes } = &self.view.layout;
        let mut address = *offset as isize;
        if let Some((outermost, inner)) = axes.split_first().filter(|_| position > 0) {
            for &(size, stride) in inner.iter().rev() {
                (address, position) = (address + (position % size) as isize * stride, position / size);
            }
            address += position as isize * outermost.1;
        }
        address as usize
    }

    /// Reserves its buffers in the scratch that the parts share, and in each one's own.
    pub fn reserve(&mut self, chunk: usize, parts: usize, shared_len: &mut usize, part_len: &mut usize) {
        self.stage = match &mut self.kind {
            Kind::Direct { .. } => reserve(part_len, MAX_TILE),
            Kind::Repeating(period) => reserve(shared_len, *period + chunk + MAX_TILE),
            Kind::Cycling(cycle) => reserve(part_len, cycle.laid_out_len() + MAX_TILE),
            Kind::Sparse(sparse) => {
                sparse.table = reserve(shared_len, sparse.table_len());
                reserve(part_len, chunk + MAX_TILE)
            }
            _ => reserve(part_len, chunk),
        };
        if let Kind::Folded { cycle, .. } = self.kind {
            self.columns = reserve(part_len, cycle.map_or(0, Cycle::laid_out_len));
            self.private = reserve(part_len, if parts > 1 { self.result_len() } else { 0 });
        }
    }
}
