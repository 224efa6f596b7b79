//! Gathers and scatters.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ringstep_ir::eval::Operand;
use ringstep_ir::{BinaryOp, Indexing, Type};
use ringstep_kernels::Isa;
use ringstep_tensor::{Shape, dispatch};
use ringstep_threads::Team;

use super::fold::combine;
use super::number::Number;
use super::{share_rows, vectorized, with_constant};

/// Rows shorter than this cost less to scatter than for each thread to look for its own.
const SHARED_ROW_BYTES: usize = 64;

/// A table as blocks of `len` rows, and the `picks` indices that belong to each block.
#[derive(Clone, Copy)]
struct Picking<'a, I> {
    indices: &'a [I],
    picks: usize,
    len: usize,
    blocks_per_batch: usize,
}

impl<'a, I: Pod + Into<i64>> Picking<'a, I> {
    fn new(at: Indexing, table: &Shape, indices: Operand<'a>) -> Self {
        Self {
            indices: cast_slice(indices.bytes),
            picks: indices.ty.shape[at.batch..].iter().product(),
            len: table[at.axis],
            blocks_per_batch: table[at.batch..at.axis].iter().product(),
        }
    }

    /// A negative index comes out beyond every table.
    #[inline(always)]
    fn of_block(self, block: usize, picks: Range<usize>) -> impl Iterator<Item = usize> {
        self.indices[block / self.blocks_per_batch * self.picks..][picks].iter().map(|&index| index.into() as usize)
    }

    /// Fills `result` with the picked `rows`, of `width` bytes each.
    #[inline(always)]
    fn gather(self, table: &[u8], width: usize, rows: Range<usize>, mut result: &mut [u8]) {
        for block in rows.start / self.picks..rows.end.div_ceil(self.picks) {
            let picks = rows.start.saturating_sub(block * self.picks)..self.picks.min(rows.end - block * self.picks);
            let own = result.split_off_mut(..picks.len() * width).expect("the rows fill the result");
            let table = &table[block * self.len * width..][..self.len * width];
            for (to, index) in own.chunks_exact_mut(width).zip(self.of_block(block, picks)) {
                if index < self.len {
                    // SAFETY: the block has `len` rows.
                    to.copy_from_slice(unsafe { table.get_unchecked(index * width..(index + 1) * width) });
                } else {
                    to.fill(0);
                }
            }
        }
    }

    /// Merges into `table`, which holds these `rows` of the whole, the updates that name one of them.
    #[inline(always)]
    fn scatter<T>(
        self,
        updates: &[T],
        width: usize,
        rows: Range<usize>,
        table: &mut [T],
        merge: impl Fn(&mut [T], &[T]),
    ) {
        for block in rows.start / self.len..rows.end.div_ceil(self.len) {
            let own = rows.start.saturating_sub(block * self.len)..self.len.min(rows.end - block * self.len);
            let table = &mut table[(block * self.len + own.start - rows.start) * width..];
            let updates = updates[block * self.picks * width..].chunks_exact(width);
            for (index, update) in self.of_block(block, 0..self.picks).zip(updates) {
                if own.contains(&index) {
                    merge(&mut table[(index - own.start) * width..][..width], update);
                }
            }
        }
    }
}

/// Evaluates an expression with a name bound to a width, in a copy of its own for each of the listed widths.
macro_rules! by_width {
    ($width:ident in [$($common:literal)*] => $body:expr) => {
        match $width {
            $($common => { let $width = $common; $body })*
            _ => $body,
        }
    };
}

pub(super) fn gather(at: Indexing, table: Operand, indices: Operand, result: &mut [u8], team: &mut Team) -> bool {
    let width = table.ty.shape.around(at.axis)[2] * table.ty.dtype.size();
    dispatch!([I32 i32, I64 i64] indices.ty.dtype, I => {
        let picking = Picking::<I>::new(at, &table.ty.shape, indices);
        share_rows(team, [result.len() / width, width + 8], result, &|rows, result| {
            by_width!(width in [1 2 3 4 8 12 16 32] => picking.gather(table.bytes, width, rows, result));
        })
    }, else false)
}

/// Each thread owns some rows of the table, so the updates of one row still come in the order of their indices.
pub(super) fn scatter(
    (at, op): (Indexing, Option<BinaryOp>),
    [indices, updates]: [Operand; 2],
    ty: &Type,
    result: &mut [u8],
    isa: Isa,
    team: &mut Team,
) -> bool {
    let [blocks, len, width] = ty.shape.around(at.axis);
    let is_shared = blocks > 1 || width * ty.dtype.size() >= SHARED_ROW_BYTES;
    let work = [blocks * len, if is_shared { updates.bytes.len() / (blocks * len) } else { 0 }];
    dispatch!([I32 i32, I64 i64] indices.ty.dtype, I => {
        let picking = Picking::<I>::new(at, &ty.shape, indices);
        let Some(op) = op else {
            return share_rows(team, work, result, &|rows, table| {
                let width = width * ty.dtype.size();
                by_width!(width in [4 8] => {
                    picking.scatter(updates.bytes, width, rows, table, <[u8]>::copy_from_slice)
                });
            });
        };
        dispatch!([F32 f32, F64 f64, I32 i32, I64 i64] ty.dtype, T =>
        with_constant!(op, OP: BinaryOp in [Add Max Min] => {
            share_rows(team, work, result, &|rows, table| {
                let (updates, table) = (cast_slice::<_, T>(updates.bytes), cast_slice_mut(table));
                if width == 1 {
                    return picking.scatter(updates, 1, rows, table, |to, from| to[0] = to[0].binary(OP, from[0]));
                }
                vectorized!(isa, picking.scatter(updates, width, rows, table, #[inline(always)] |to, from| {
                    combine(OP, to, from)
                }));
            })
        }, else false), else false)
    }, else false)
}
