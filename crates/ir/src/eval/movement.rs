//! The primitives that only move elements, which need to know nothing but their size.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ringstep_tensor::{Bool, Shape};

use super::Operand;
use crate::{Indexing, Layout, Prim, Type};

macro_rules! by_size {
    ($size:expr, $function:ident $arguments:tt) => {
        match $size {
            1 => $function::<u8> $arguments,
            2 => $function::<u16> $arguments,
            4 => $function::<u32> $arguments,
            8 => $function::<[u32; 2]> $arguments,
            _ => $function::<[u32; 4]> $arguments,
        }
    };
}

/// Fills `target` with the elements of `size` bytes that `layout` finds in `source`, from position `start` on.
pub fn copy_strided(size: usize, source: &[u8], layout: &Layout, start: usize, target: &mut [u8]) {
    fn copy<T: Pod>(source: &[u8], layout: &Layout, start: usize, target: &mut [u8]) {
        layout.read(cast_slice::<_, T>(source), start, cast_slice_mut(target), |element| element);
    }
    by_size!(size, copy(source, layout, start, target));
}

pub(super) fn evaluate(prim: &Prim, operands: &[Operand], ty: &Type, result: &mut [u8]) {
    match Layout::contiguous(&operands[0].ty.shape).through(prim) {
        Some(view) => copy_strided(ty.dtype.size(), operands[0].bytes, &view.collapsed(), 0, result),
        None => by_size!(ty.dtype.size(), place(prim, operands, &ty.shape, result)),
    }
}

fn place<T: Pod>(prim: &Prim, operands: &[Operand], shape: &Shape, result: &mut [u8]) {
    let result: &mut [T] = cast_slice_mut(result);
    match (prim, operands) {
        (Prim::Select, [condition, x, y]) => {
            let choices = condition.values::<Bool>().iter().zip(x.values::<T>().iter().zip(y.values()));
            result.iter_mut().zip(choices).for_each(|(to, (first, (x, y)))| *to = if first.get() { *x } else { *y });
        }
        (Prim::Pad(spans, _), [x, fill]) => {
            result.fill(fill.values()[0]);
            if !x.bytes.is_empty() {
                write(x.values(), &Layout::contiguous(shape).slice(spans).collapsed(), result);
            }
        }
        (&Prim::Concat(axis), parts) => {
            let [outer, len, inner] = shape.around(axis);
            let mut offset = 0;
            for part in parts {
                let width = part.ty.shape[axis] * inner;
                let axes = [(outer, (len * inner) as isize), (width, 1)][..].into();
                write(part.values(), &Layout { offset, axes }.collapsed(), result);
                offset += width;
            }
        }
        (&Prim::Gather(at), &[table, indices]) => {
            for_each_row(at, &table.ty.shape, indices, &mut |row, table_row| match table_row {
                Some(table_row) => result[row].copy_from_slice(&table.values()[table_row]),
                None => result[row].fill(T::zeroed()),
            })
        }
        (&Prim::Scatter(at, _), &[indices, updates]) => for_each_row(at, shape, indices, &mut |row, table_row| {
            if let Some(table_row) = table_row {
                result[table_row].copy_from_slice(&updates.values()[row]);
            }
        }),
        _ => unreachable!("{prim} does not only move elements"),
    }
}

fn write<T: Copy>(source: &[T], layout: &Layout, target: &mut [T]) {
    let step = layout.inner_stride();
    layout.runs(0..source.len(), |run| {
        let source = &source[run.done..][..run.len];
        match step {
            1 => target[run.address..][..run.len].copy_from_slice(source),
            _ => {
                source.iter().zip(0..).for_each(|(&from, at)| target[run.address.wrapping_add_signed(at * step)] = from)
            }
        }
    });
}

/// Visits each picked row with its elements' range among the rows and, if its index is in range, in the table.
pub(super) fn for_each_row(
    at: Indexing,
    table: &Shape,
    indices: Operand,
    visit: &mut dyn FnMut(Range<usize>, Option<Range<usize>>),
) {
    let [outer, len, inner] = table.around(at.axis);
    let per_batch: usize = table[at.batch..at.axis].iter().product();
    let picks: usize = indices.ty.shape[at.batch..].iter().product();
    let elements = |row: usize| row * inner..(row + 1) * inner;
    for block in 0..outer {
        let first_index = block / per_batch * picks;
        for pick in 0..picks {
            let index = indices.index(first_index + pick, len);
            visit(elements(block * picks + pick), index.map(|index| elements(block * len + index)));
        }
    }
}
