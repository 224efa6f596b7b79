//! The primitives that walk along one axis in order: the first extreme, running folds, and checks.

use ringstep_ir::BinaryOp;
use ringstep_tensor::DType;

use super::element::{identity, narrow, wide, widen};
use super::positions::Operand;
use super::{Part, THREADS};
use crate::view::{Base, Place, View};

/// Up to this length, one thread walks a whole lane.
const SHORT: usize = 64;
/// This many lanes fill the GPU with one thread each.
const MANY: usize = 1 << 14;

/// The threads that share each of `lanes` lanes of this length.
fn sharers(lanes: usize, len: usize) -> usize {
    if len <= SHORT || lanes >= MANY { 1 } else { (len / 8).next_power_of_two().clamp(32, THREADS) }
}

pub(crate) fn arg_reduce(op: BinaryOp, axis: usize, (x, ty): &Operand, result: &View) -> Part {
    let ([_, len, inner], lanes) = (ty.shape.around(axis), result.count());
    let sharers = sharers(lanes, len);
    let mut part = Part::of_blocks((lanes * sharers).div_ceil(THREADS));
    let element =
        widen(x.dtype, &format!("{}[(lane / {inner} * {len} + at) * {inner} + lane % {inner}]", part.reads(x)));
    let result = part.writes(result);
    part.body = format!(
        "const U thread = block * THREADS + threadIdx.x, lane = thread / {sharers};
struct Entry {{ u64 key, at; }} best = {{~0ull, ~0ull}};
if (lane < {lanes}) for (U at = thread % {sharers}; at < {len}; at += {sharers}) {{
const u64 key = {op:?}First({element});
if (key < best.key || best.at == ~0ull) best = {{key, at}};
}}
__shared__ u64 least[THREADS / {sharers}];
const u64 key = ACROSS_THREADS(1, {sharers}, Min, best.key);
if (thread % {sharers} == 0) least[threadIdx.x / {sharers}] = key;
__syncthreads();
const u64 first = ACROSS_THREADS(1, {sharers}, Min, (best.key == least[threadIdx.x / {sharers}] ? best.at : ~0ull));
if (thread % {sharers} == 0 && lane < {lanes}) {result}[lane] = first;
"
    );
    part
}

/// Each sharer of a lane folds one stretch of it, and then walks that again, starting from the stretches before.
pub(crate) fn cumulative(op: BinaryOp, axis: usize, (x, ty): &Operand, result: &View) -> Part {
    let ([outer, len, inner], dtype) = (ty.shape.around(axis), x.dtype);
    let (lanes, sharers) = (outer * inner, sharers(outer * inner, len));
    let mut part = Part::of_blocks((lanes * sharers).div_ceil(THREADS));
    let place = format!("(lane / {inner} * {len} + at) * {inner} + lane % {inner}");
    let (element, stretch) = (widen(dtype, &format!("{}[{place}]", part.reads(x))), len.div_ceil(sharers));
    let walk = format!(
        "if (lane < {lanes}) for (U at = sharer * {stretch}; at < Min<U>(sharer * {stretch} + {stretch}, {len}); ++at)"
    );
    let (wide, start, result) = (wide(dtype), identity(op, dtype), part.writes(result));
    let before = format!(
        "__shared__ {wide} of_thread[THREADS];
{walk} total = {op:?}(total, {element});
of_thread[threadIdx.x] = total;
__syncthreads();
total = {start};
for (U other = 0; other < sharer; ++other) total = {op:?}(total, of_thread[threadIdx.x - sharer + other]);\n"
    );
    part.body = format!(
        "const U thread = block * THREADS + threadIdx.x, lane = thread / {sharers}, sharer = thread % {sharers};
{wide} total = {start};
{}{walk} {{
total = {op:?}(total, {element});
{result}[{place}] = {};
}}
",
        if sharers > 1 { &before } else { "" },
        narrow(dtype, "total"),
    );
    part
}

/// Where a failed check leaves its number.
pub(crate) fn status() -> View {
    View::dense(&Place::new(Base::Status, 0), DType::U64, [])
}

/// How far behind that it leaves the element to show, and the room for both.
pub(crate) const SHOWN_AT: usize = 16;
pub(crate) const STATUS_BYTES: usize = 32;

/// Records the first false element under this number, unless an earlier check has failed.
pub(crate) fn check(number: usize, ok: &View, shown: &View, result: &View) -> Part {
    let (mut part, count) = (Part::of_blocks(1), ok.count());
    let (ok, values, result) = (part.reads(ok), part.reads(shown), part.writes(result));
    let (status, kept) = (part.writes(&status()), View::dense(&Place::new(Base::Status, SHOWN_AT), shown.dtype, []));
    // As an argument, the number leaves the source the same for all checks of a type.
    let (kept, number) =
        (part.writes(&kept), part.reads(&View::dense(&Place::new(Base::Zero, number), DType::U8, [0])));
    part.body = format!(
        "U first = {count};
#pragma unroll 8
for (I at = threadIdx.x; at < {count}; at += THREADS) if (!{ok}[at]) first = Min<U>(first, at);
first = ACROSS_THREADS(1, THREADS, Min, first);
if (threadIdx.x != 0) return;
{result}[0] = 1;
if (first != {count} && !{status}[0]) {{ {status}[0] = (u64){number}; {kept}[0] = {values}[first]; }}
"
    );
    part
}
