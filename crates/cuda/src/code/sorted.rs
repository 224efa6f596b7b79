//! Sorting, and scatters, which sort their indices so that no two threads update one element.
//!
//! Each element of a tile finds its rank by counting, and tiles are then merged in pairs, each element finding its
//! place by a binary search. Both need no atomics, and keep equal keys in order.

use ringstep_ir::{BinaryOp, Indexing, Layout};
use ringstep_tensor::DType;

use super::element::{narrow, of_partial_sums, wide, widen};
use super::pass::{Pass, Scratch};
use super::positions::{Operand, Rows};
use super::{Part, THREADS};
use crate::view::View;

/// Up to this many elements in all, a warp ranks each among a long tile, which saves the merges' launches.
const FEW: usize = 1 << 14;
const LONG_TILE: usize = 4096;
const SHORT_TILE: usize = 128;
/// Up to this many updates, one thread makes all those of a column.
const FEW_PICKS: usize = 16;

/// Each row's keys in rising order, and the positions that they came from.
struct Sorted {
    keys: View,
    positions: View,
}

/// Sorts each row of `len` elements of `x`, by the `key` of an element.
fn sort(x: &View, len: usize, key: impl Fn(&str) -> String, scratch: &mut Scratch, parts: &mut Vec<Part>) -> Sorted {
    let count = x.count();
    let mut room = || Sorted { keys: scratch(DType::U64, count), positions: scratch(DType::I64, count) };
    let (sharers, mut tile) = if count <= FEW && len > SHORT_TILE { (32, LONG_TILE) } else { (1, SHORT_TILE) };
    let (mut sorted, mut part) = (room(), Part::of_blocks((count * sharers).div_ceil(THREADS)));
    let (values, keys, positions) = (part.reads(x), part.writes(&sorted.keys), part.writes(&sorted.positions));
    part.body = format!(
        "const U thread = block * THREADS + threadIdx.x, own = Min<U>(thread / {sharers}, {count} - 1);
const U at = own % {len}, start = own - at % {tile}, end = Min<U>(start + {tile}, own - at + {len});
const u64 key = {};
U rank = 0;
for (U other = start + thread % {sharers}; other < end; other += {sharers}) {{
const u64 rival = {};
rank += rival < key || (rival == key && other < own);
}}
rank = ACROSS_THREADS(1, {sharers}, Add, rank);
if (thread == own * {sharers}) {{ {keys}[start + rank] = key; {positions}[start + rank] = at; }}
",
        key(&format!("{values}[own]")),
        key(&format!("{values}[other]")),
    );
    parts.push(part);
    let mut spare = None;
    while tile < len {
        let (merged, mut part) = (spare.take().unwrap_or_else(&mut room), Part::of_threads(count));
        let (keys, positions) = (part.reads(&sorted.keys), part.reads(&sorted.positions));
        let (new_keys, new_positions) = (part.writes(&merged.keys), part.writes(&merged.positions));
        part.body += &format!(
            "const U at = thread % {len}, row = thread - at, own = at / {tile};
const U start = Min<U>((own ^ 1) * {tile}, {len});
const u64 key = {keys}[thread];
U low = start, high = Min<U>(start + {tile}, {len});
while (low < high) {{
const U middle = (low + high) / 2;
const u64 rival = {keys}[row + middle];
if (rival < key || (rival == key && own % 2 == 1)) low = middle + 1; else high = middle;
}}
const U place = row + own / 2 * 2 * {tile} + at % {tile} + low - start;
{new_keys}[place] = key;
{new_positions}[place] = {positions}[thread];
"
        );
        parts.push(part);
        (spare, tile) = (Some(std::mem::replace(&mut sorted, merged)), 2 * tile);
    }
    sorted
}

pub(crate) fn arg_sort(
    op: BinaryOp,
    kept: usize,
    (x, ty): &Operand,
    result: &View,
    scratch: &mut Scratch,
) -> Vec<Part> {
    let (len, mut parts) = (ty.shape[ty.shape.rank() - 1], Vec::new());
    let sorted = sort(x, len, |element| format!("{op:?}First({})", widen(x.dtype, element)), scratch, &mut parts);
    let leading = Layout { offset: 0, axes: [(ty.count() / len, len as isize), (kept, 1)][..].into() };
    parts.extend(Pass::copying(sorted.positions.with(leading), result.clone()).parts(scratch));
    parts
}

pub(crate) fn scatter(
    (indexing, op): (Indexing, Option<BinaryOp>),
    [indices, (updates, _), table]: [&Operand; 3],
    scratch: &mut Scratch,
) -> Vec<Part> {
    let Rows { blocks, len, inner, picks, per_batch } = Rows::new(indexing, &table.1.shape, &indices.1.shape);
    let (indices, table, dtype) = (&indices.0, &table.0, updates.dtype);
    let target = |part: &mut Part| format!("{}[(outer * {len} + (U)index) * {inner} + column]", part.writes(table));
    let row = |part: &mut Part, view, pick: &str| {
        format!("{}[(outer * {picks} + {pick}) * {inner} + column]", part.reads(view))
    };
    if picks <= FEW_PICKS {
        let mut part = Part::of_threads(blocks * inner);
        let (indices, target, update) = (part.reads(indices), target(&mut part), row(&mut part, updates, "pick"));
        let combine = |op| narrow(dtype, &format!("{op:?}({}, {})", widen(dtype, &target), widen(dtype, &update)));
        part.body += &format!(
            "const U outer = thread / {inner}, column = thread % {inner};
for (U pick = 0; pick < {picks}; ++pick) {{
const u64 index = {indices}[outer / {per_batch} * {picks} + pick];
if (index < {len}) {target} = {};
}}
",
            op.map_or(update.clone(), combine)
        );
        return vec![part];
    }

    let mut parts = Vec::new();
    let sorted = sort(indices, picks, |index| format!("(u64){index}"), scratch, &mut parts);
    // One thread for each column of each sorted update.
    let begin = || {
        let mut part = Part::of_threads(updates.count());
        let (keys, positions) = (part.reads(&sorted.keys), part.reads(&sorted.positions));
        part.body += &format!(
            "const U column = thread % {inner}, at = thread / {inner} % {picks}, outer = thread / {inner} / {picks};
const u64* indices = {keys} + outer / {per_batch} * {picks};
const i64* picks = {positions} + outer / {per_batch} * {picks};
const u64 index = indices[at];
if (index >= {len}) return;
const bool is_first = at == 0 || indices[at - 1] != index;
"
        );
        part
    };
    let Some(op) = op else {
        let mut part = begin();
        let (target, update) = (target(&mut part), row(&mut part, updates, "(U)picks[at]"));
        part.body += &format!("if (at + 1 == {picks} || indices[at + 1] != index) {target} = {update};\n");
        parts.push(part);
        return parts;
    };
    // A frequent index would keep one thread busy for long, so its updates are first folded in stretches.
    let stretch = (picks.isqrt() / 2).next_power_of_two().max(FEW_PICKS);
    let (partial, wide) = (scratch(of_partial_sums(dtype), updates.count()), wide(dtype));
    let next_stretch = format!("(at / {stretch} + 1) * {stretch}");
    let mut part = begin();
    let [own, other] = ["at", "other"].map(|at| widen(dtype, &row(&mut part, updates, &format!("(U)picks[{at}]"))));
    let room = part.writes(&partial);
    part.body += &format!(
        "if (!is_first && at % {stretch} != 0) return;
{wide} total = {own};
for (U other = at + 1; other < Min<U>({next_stretch}, {picks}) && indices[other] == index; ++other)
total = {op:?}(total, {other});
{room}[thread] = total;
"
    );
    parts.push(part);
    let mut part = begin();
    let [own, other] = ["at", "other"].map(|at| widen(partial.dtype, &row(&mut part, &partial, at)));
    let target = target(&mut part);
    part.body += &format!(
        "if (!is_first) return;
{wide} total = {op:?}({}, {own});
for (U other = {next_stretch}; other < {picks} && indices[other] == index; other += {stretch})
total = {op:?}(total, {other});
{target} = {};
",
        widen(dtype, &target),
        narrow(dtype, "total"),
    );
    parts.push(part);
    parts
}
