//! Work on a batch of independent items, divided among a team: routines, and products that have no tuned kernel.

use std::ops::Range;

use parking_lot::Mutex;
use ringstep_ir::eval::Operand;
use ringstep_ir::{Prim, Type};
use ringstep_numerics::{Scalar, direct};
use ringstep_tensor::DType;
use ringstep_threads::Team;
use smallvec::SmallVec;

/// Multiply-adds that make it worth waking another thread.
const WORK_PER_THREAD: usize = 1 << 17;
/// A product is cut into strips of this many rows, whatever the number of threads, so that its bits stay the same.
const STRIP: usize = 256;

/// Computes the primitive into `result`, and returns false if it is none of those that are done here.
pub(crate) fn run(prim: &Prim, operands: &[Operand], ty: &Type, result: &mut [u8], team: &mut Team) -> bool {
    match (prim, ty.dtype) {
        _ if result.is_empty() => return false,
        (Prim::Routine(routine), _) => {
            let ([items, cost], operands) = (routine.work(ty), Vec::from_iter(operands.iter().map(|x| x.bytes)));
            let item_bytes = result.len() / items;
            share(team, [items, cost], |item| item * item_bytes, result, &|items, own| {
                routine.run(&operands, items, own)
            });
        }
        (Prim::Dot, DType::F64) => multiply(Scalar::F64, operands, ty, result, team),
        (Prim::Dot, DType::C64) => multiply(Scalar::C64, operands, ty, result, team),
        (Prim::Dot, DType::C128) => multiply(Scalar::C128, operands, ty, result, team),
        _ => return false,
    }
    true
}

/// How many threads this many multiply-adds are worth.
pub(crate) fn threads_for(team: &Team, work: usize) -> usize {
    (work / WORK_PER_THREAD).clamp(1, team.size())
}

/// Calls `job` on stretches of items with their part of `result`, in which `start` gives where an item begins.
pub(crate) fn share(
    team: &mut Team,
    [items, cost]: [usize; 2],
    start: impl Fn(usize) -> usize,
    mut result: &mut [u8],
    job: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
) {
    let threads = threads_for(team, items.saturating_mul(cost)).min(items);
    if threads < 2 {
        return job(0..items, result);
    }
    let part = |thread: usize| {
        let own = items * thread / threads..items * (thread + 1) / threads;
        let bytes = result.split_off_mut(..start(own.end) - start(own.start)).expect("the items fill the result");
        (own, Mutex::new(bytes))
    };
    let parts: SmallVec<[_; 64]> = (0..threads).map(part).collect();
    team.share(threads, &|task, _| job(parts[task].0.clone(), &mut parts[task].1.lock()));
}

fn multiply(scalar: Scalar, operands: &[Operand], ty: &Type, result: &mut [u8], team: &mut Team) {
    let ([lhs, rhs], last, size) = ([operands[0], operands[1]], ty.shape.rank() - 1, ty.dtype.size());
    let ([matrices, rows, columns], depth) = (ty.shape.around(last - 1), lhs.ty.shape[last]);
    let strips = rows.div_ceil(STRIP);
    let first_row = |strip: usize| strip / strips * rows + strip % strips * STRIP;
    let work = [matrices * strips, rows.min(STRIP) * depth * columns];
    share(team, work, |strip| first_row(strip) * columns * size, result, &|own, mut result| {
        for strip in own {
            let height = first_row(strip + 1) - first_row(strip);
            let lhs = &lhs.bytes[first_row(strip) * depth * size..];
            let rhs = &rhs.bytes[strip / strips * depth * columns * size..];
            let product = result.split_off_mut(..height * columns * size).expect("the strips fill the result");
            direct::multiply(scalar, [height, depth, columns], lhs, rhs, product);
        }
    });
}
