//! The first positions of a stable sort, found in the memory of the result.

use ringstep_tensor::{DType, Element};

use crate::BinaryOp;

/// A number that orders elements with the `Max` or the `Min` first, and NaNs last. For a dtype of up to four bytes,
/// the upper half alone does so.
#[inline]
fn key<T: Element>(op: BinaryOp, value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    // Adding zero turns -0 into 0.
    let (real, is_short) = (value.to_f64() + 0.0, size_of::<T>() <= 4);
    let rising = if T::DTYPE.is_float() {
        let bits = if is_short { u64::from((real as f32).to_bits()) << 32 } else { real.to_bits() };
        if bits & SIGN == 0 { bits | SIGN } else { !bits }
    } else {
        let is_signed = !T::DTYPE.is_unsigned() && T::DTYPE != DType::Bool;
        ((value.to_i64() as u64) << if is_short { 32 } else { 0 }) ^ if is_signed { SIGN } else { 0 }
    };
    match op {
        _ if real.is_nan() => u64::MAX,
        BinaryOp::Max => !rising,
        _ => rising,
    }
}

/// Fills `order` with the first positions that sort `values`.
pub(super) fn positions<T: Element>(op: BinaryOp, values: &[T], order: &mut [u64]) {
    const POSITION: u64 = u32::MAX as u64;
    if size_of::<T>() <= 4 && values.len() as u64 <= POSITION {
        let entries = (0..).zip(values).map(|(at, &value)| key(op, value) & !POSITION | at);
        keep_least(entries, order, |entry| entry);
        order.sort_unstable();
        order.iter_mut().for_each(|entry| *entry &= POSITION);
    } else {
        by_position(values.len(), order, &|at| key(op, values[at as usize]));
    }
}

/// One copy of this sort serves every dtype.
fn by_position(len: usize, order: &mut [u64], key: &dyn Fn(u64) -> u64) {
    keep_least(0..len as u64, order, |at| (key(at), at));
    order.sort_unstable_by_key(|&at| (key(at), at));
}

/// Fills `heap` with the least of the entries, in any order.
fn keep_least<K: Ord>(entries: impl Iterator<Item = u64>, heap: &mut [u64], key: impl Fn(u64) -> K) {
    let mut entries = entries.peekable();
    heap.iter_mut().zip(&mut entries).for_each(|(place, entry)| *place = entry);
    if entries.peek().is_none() {
        return;
    }
    let sink = |heap: &mut [u64], mut at: usize| {
        while let Some(child) = (2 * at + 1..heap.len().min(2 * at + 3)).max_by_key(|&child| key(heap[child]))
            && key(heap[child]) > key(heap[at])
        {
            heap.swap(at, child);
            at = child;
        }
    };
    (0..heap.len() / 2).rev().for_each(|at| sink(heap, at));
    let mut greatest = key(heap[0]);
    for entry in entries {
        if key(entry) < greatest {
            heap[0] = entry;
            sink(heap, 0);
            greatest = key(heap[0]);
        }
    }
}
