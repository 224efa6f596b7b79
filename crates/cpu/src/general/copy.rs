//! Copies between contiguous memory and strided views.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ringstep_ir::eval::Operand;
use ringstep_ir::{Layout, Routine, Span, Type};
use ringstep_threads::Team;

use super::share_rows;
use crate::batched::threads_for;
use crate::view::Pointer;

/// The side of the squares in which a matrix is transposed, so that both are read and written by cache lines.
const TILE: usize = 16;

/// A matrix in memory: its first element, and the strides of its rows and columns.
#[derive(Clone, Copy)]
struct Matrix<T>(*mut T, isize, isize);

impl<T> Matrix<T> {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut T {
        self.0.wrapping_offset(row as isize * self.1 + column as isize * self.2)
    }

    #[inline(always)]
    fn transposed(self) -> Self {
        Self(self.0, self.2, self.1)
    }
}

/// # Safety
/// Both matrices have these rows and columns, and they do not overlap.
#[inline(always)]
unsafe fn copy_plainly<T: Copy>(from: Matrix<T>, to: Matrix<T>, rows: usize, columns: usize) {
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: the caller's promise.
            unsafe { to.at(row, column).write(from.at(row, column).read()) };
        }
    }
}

/// # Safety
/// As for [`copy_plainly`].
unsafe fn copy_matrix<T: Copy>(from: Matrix<T>, to: Matrix<T>, rows: usize, columns: usize) {
    let stepping = |matrix: Matrix<T>, step| Matrix(matrix.0, matrix.1, step);
    // SAFETY: the caller's promise. Each arm is the same copy, with what is known about it made constant.
    unsafe {
        match (columns, from.2, to.2) {
            (2, ..) => copy_plainly(from, to, rows, 2),
            (3, ..) => copy_plainly(from, to, rows, 3),
            (4, ..) => copy_plainly(from, to, rows, 4),
            (_, 1, 1) => (0..rows).for_each(|row| to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), columns)),
            (_, 0, 1) => copy_plainly(stepping(from, 0), stepping(to, 1), rows, columns),
            (_, -1, 1) => copy_plainly(stepping(from, -1), stepping(to, 1), rows, columns),
            (_, _, 1) if from.1 == 1 && rows >= TILE && columns >= TILE => {
                let mut tile = [[from.0.read(); TILE]; TILE];
                // The last square of each side overlaps the one before it.
                let corners = |len: usize| (0..len).step_by(TILE).map(move |at| at.min(len - TILE));
                for (row, column) in corners(rows).flat_map(|row| corners(columns).map(move |column| (row, column))) {
                    for (at, line) in tile.iter_mut().enumerate() {
                        *line = from.at(row, column + at).cast::<[T; TILE]>().read();
                    }
                    for at in 0..TILE {
                        for (to, line) in (*to.at(row + at, column).cast::<[T; TILE]>()).iter_mut().zip(&tile) {
                            *to = line[at];
                        }
                    }
                }
            }
            _ => copy_plainly(from, to, rows, columns),
        }
    }
}

/// Copies `positions` of a view to `flat`, or with `is_write` from it. Short rows are taken many at a time.
///
/// # Safety
/// `layout` stays inside the memory at `strided`, `flat` has room for the positions, and the two do not overlap.
unsafe fn transfer<T: Copy>(strided: *mut u8, layout: &Layout, positions: Range<usize>, flat: *mut u8, is_write: bool) {
    let (&(width, step), outer) = layout.axes.split_last().unwrap_or((&(1, 1), &[]));
    let outer = Layout { offset: layout.offset, axes: outer.into() };
    let mut position = positions.start;
    while position < positions.end {
        let (row, column, left) = (position / width, position % width, positions.end - position);
        let (rows, columns) =
            if column == 0 && left >= width { (left / width, width) } else { (1, left.min(width - column)) };
        outer.runs(row..row + rows, |run| {
            let first = strided.cast::<T>().wrapping_add(run.address).wrapping_offset(column as isize * step);
            let view = Matrix(first, outer.inner_stride(), step);
            let flat =
                Matrix(flat.cast::<T>().wrapping_add(position - positions.start + run.done * width), width as isize, 1);
            // SAFETY: the caller's promise.
            unsafe {
                match is_write {
                    false => copy_matrix(view, flat, run.len, columns),
                    // Squares are written by rows.
                    true if view.1 == 1 && run.len >= TILE => {
                        copy_matrix(flat.transposed(), view.transposed(), columns, run.len)
                    }
                    true => copy_matrix(flat, view, run.len, columns),
                }
            }
        });
        position += rows * columns;
    }
}

/// Eight bytes that move as one number, so that loops over them vectorize. A complex64 is aligned to only four.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u64);

type Transfer = unsafe fn(*mut u8, &Layout, Range<usize>, *mut u8, bool);

fn transfer_of(size: usize) -> Transfer {
    match size {
        1 => transfer::<u8>,
        2 => transfer::<u16>,
        4 => transfer::<u32>,
        8 => transfer::<Unaligned>,
        _ => transfer::<[u32; 4]>,
    }
}

/// Fills `target` with the elements of `size` bytes that `layout` finds at `source`, from position `start` on.
///
/// # Safety
/// The layout stays inside the memory at `source`, and has that many positions.
pub(super) unsafe fn read(size: usize, source: *const u8, layout: &Layout, start: usize, target: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        transfer_of(size)(source.cast_mut(), layout, start..start + target.len() / size, target.as_mut_ptr(), false)
    }
}

/// The same for a whole view, on a team.
///
/// # Safety
/// As for [`read`].
pub(crate) unsafe fn read_view(size: usize, source: &[u8], layout: &Layout, target: &mut [u8], team: &mut Team) {
    // SAFETY: the caller's promise.
    share_rows(team, [target.len() / size, size], target, &|own, to| unsafe {
        read(size, source.as_ptr(), layout, own.start, to)
    });
}

/// Puts each of `parts` where its `layout` says in `result`. No two elements have the same place.
fn place(parts: &[Operand], layout: &(dyn Fn(usize) -> Layout + Sync), result: &mut [u8], team: &mut Team) {
    let (threads, result) = (threads_for(team, result.len()), &Pointer(result.as_mut_ptr()));
    team.share(threads, &|thread, _| {
        for (index, part) in parts.iter().enumerate() {
            let (size, [first, end]) =
                (part.ty.dtype.size(), [0, 1].map(|next| part.ty.count() * (thread + next) / threads));
            let source = part.bytes[first * size..].as_ptr().cast_mut();
            // SAFETY: the types were checked, so the part's places are inside the result. Each thread has its own.
            unsafe { transfer_of(size)(result.0, &layout(index).collapsed(), first..end, source, true) };
        }
    });
}

pub(super) fn concat(parts: &[Operand], axis: usize, ty: &Type, result: &mut [u8], team: &mut Team) -> bool {
    /// The offsets of this many parts are added up for each.
    const MANY: usize = 64;
    let ([outer, len, inner], mut before) = (ty.shape.around(axis), 0);
    let width = |parts: &[Operand]| parts.iter().map(|part| part.ty.shape[axis] * inner).sum::<usize>();
    for parts in parts.chunks(MANY) {
        let layout = |index: usize| Layout {
            offset: before + width(&parts[..index]),
            axes: [(outer, (len * inner) as isize), (width(&parts[index..=index]), 1)][..].into(),
        };
        place(parts, &layout, result, team);
        before += width(parts);
    }
    true
}

pub(super) fn pad([x, fill]: [Operand; 2], spans: &[Span], ty: &Type, result: &mut [u8], team: &mut Team) -> bool {
    let repeated = Layout { offset: 0, axes: [(ty.count(), 0)][..].into() };
    // SAFETY: the layout has one address, which is that of the scalar.
    unsafe { read_view(ty.dtype.size(), fill.bytes, &repeated, result, team) };
    place(&[x], &|_| Layout::contiguous(&ty.shape).slice(spans), result, team);
    true
}

/// Runs a routine along an inner axis. Each thread turns a strip of columns at a time, which stays in its cache.
pub(super) fn through_columns(routine: &Routine, x: Operand, result: &mut [u8], team: &mut Team) -> bool {
    let Some([rows, columns]) = routine.sides() else { return false };
    let ([items, cost], size, per_item) = (routine.work(x.ty), x.ty.dtype.size(), columns.div_ceil(TILE));
    let threads = threads_for(team, items.saturating_mul(cost)).min(items * per_item);
    let result = &Pointer(result.as_mut_ptr());
    team.share(threads, &|thread, _| {
        let mut room = vec![0u64; (2 * rows * TILE.min(columns) * size).div_ceil(8)];
        let [first, end] = [0, 1].map(|next| items * per_item * (thread + next) / threads);
        for strip in first..end {
            let (item, column) = (strip / per_item, strip % per_item * TILE);
            let width = TILE.min(columns - column);
            let axes = [(width, 1), (rows, columns as isize)][..].into();
            let (layout, count) = (Layout { offset: item * rows * columns + column, axes }, width * rows);
            let (given, computed) = cast_slice_mut(&mut room)[..2 * count * size].split_at_mut(count * size);
            // SAFETY: the strip is inside the operand and the result, which have one type, and no other thread has it.
            unsafe {
                read(size, x.bytes.as_ptr(), &layout, 0, given);
                routine.run_columns(given, computed);
                transfer_of(size)(result.0, &layout, 0..count, computed.as_mut_ptr(), true);
            }
        }
    });
    true
}
