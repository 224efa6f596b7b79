//! Merging several buffers in one pass, in the ring's order.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::{Level, dispatch};
use half::{bf16, f16};
use ringstep_tensor::{DType, Result, bail};
use ringstep_threads::FlushDenormals;
use smallvec::SmallVec;

use crate::number::{Number, Stored};
use crate::schedule::{Fields, Ring};
use crate::{Finish, Merge, Reduction};

/// One pointer for each member.
pub type Pointers<P> = SmallVec<[P; 16]>;

/// One reduction of one tensor.
pub struct Reducer<'a> {
    pub ring: &'a Ring,
    pub fields: Fields,
    kernel: unsafe fn(&Job),
    divisor: Option<usize>,
    element: usize,
}

impl<'a> Reducer<'a> {
    pub fn new(ring: &'a Ring, dtype: DType, bytes: usize, reduction: &Reduction) -> Result<Self> {
        let kernel = match dtype {
            DType::F16 => kernel::<f16>(reduction.merge),
            DType::BF16 => kernel::<bf16>(reduction.merge),
            DType::F32 => kernel::<f32>(reduction.merge),
            DType::F64 => kernel::<f64>(reduction.merge),
            DType::I32 => kernel::<i32>(reduction.merge),
            DType::I64 => kernel::<i64>(reduction.merge),
            _ => bail!(InvalidArgument, "only float16, bfloat16, float32, float64, int32 and int64 can be reduced"),
        };
        let divisor = (reduction.finish == Finish::Div && ring.size() > 1).then_some(ring.size());
        Ok(Self { ring, fields: ring.fields(bytes, dtype.size()), kernel, divisor, element: dtype.size() })
    }

    /// A stage of this reduction, among the members of another ring. Only the last stage `finishes` it.
    pub fn on<'r>(&self, ring: &'r Ring, finishes: bool) -> Reducer<'r> {
        let (fields, divisor) = (ring.fields(self.fields.bytes, self.element), self.divisor.filter(|_| finishes));
        Reducer { ring, fields, kernel: self.kernel, divisor, element: self.element }
    }

    /// Reduces the tensor's bytes `range` over all members, and writes the result to every target.
    ///
    /// # Safety
    /// `source(member)` and each target point at `range.len()` bytes that nobody else writes, and nobody else reads
    /// the targets. A target may be equal to a source, and must not overlap one otherwise.
    #[inline]
    pub unsafe fn reduce(&self, range: Range<usize>, source: impl Fn(usize) -> *const u8, targets: &[*mut u8]) {
        // The bits must not depend on which thread does the work.
        let _flush = FlushDenormals::new();
        for (field, part) in self.fields.split(range.clone()) {
            let sources = Pointers::from_iter(self.ring.fold_order(field).iter().map(|&member| source(member)));
            let bytes = part.start - range.start..part.end - range.start;
            // SAFETY: `bytes` lies within what the caller vouches for.
            unsafe { (self.kernel)(&Job { sources: &sources, targets, bytes, divisor: self.divisor }) }
        }
    }

    /// One hop of the ring: merges what has `arrived` into our `own` values, and finishes them if that `completes` them.
    pub fn merge(&self, arrived: &[u8], own: &mut [u8], completes: bool) {
        let _flush = FlushDenormals::new();
        let (bytes, arrived, own) = (0..own.len(), arrived[..own.len()].as_ptr(), own.as_mut_ptr());
        let job = Job { sources: &[arrived, own], targets: &[own], bytes, divisor: self.divisor.filter(|_| completes) };
        // SAFETY: both are borrowed slices of that length.
        unsafe { (self.kernel)(&job) }
    }

    /// Like [`reduce`](Self::reduce), for the bytes from `start` on. A member without a source has its values in
    /// `target`.
    pub fn reduce_into<'s>(&self, start: usize, source: impl Fn(usize) -> Option<&'s [u8]>, target: &mut [u8]) {
        let (len, target) = (target.len(), target.as_mut_ptr());
        let source = |member| source(member).map_or(target.cast_const(), |bytes| bytes[..len].as_ptr());
        // SAFETY: all are borrowed slices of `len` bytes.
        unsafe { self.reduce(start..start + len, source, &[target]) }
    }
}

struct Job<'a> {
    sources: &'a [*const u8],
    targets: &'a [*mut u8],
    /// Offsets from every pointer.
    bytes: Range<usize>,
    divisor: Option<usize>,
}

fn kernel<T: Stored>(merge: Merge) -> unsafe fn(&Job) {
    // Each closure has a type of its own, and so gets a loop of its own.
    // SAFETY: whoever calls the kernel vouches for the job's pointers.
    unsafe {
        match merge {
            Merge::Add => |job| run::<T>(job, Number::plus),
            Merge::Mul => |job| run::<T>(job, Number::times),
            Merge::Min => |job| run::<T>(job, |own, other| if own.is_nan() || own < other { own } else { other }),
            Merge::Max => |job| run::<T>(job, |own, other| if own.is_nan() || own > other { own } else { other }),
        }
    }
}

/// # Safety
/// As for [`Reducer::reduce`].
unsafe fn run<T: Stored>(job: &Job, merge: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
    static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);
    // SAFETY: the caller's promise.
    dispatch!(*LEVEL, _simd => unsafe {
        let rest = match size_of::<T>() {
            2 => blocks::<T, 128>(job, job.bytes.start, merge),
            4 => blocks::<T, 32>(job, job.bytes.start, merge),
            _ => blocks::<T, 16>(job, job.bytes.start, merge),
        };
        let rest = blocks::<T, 8>(job, rest, merge);
        blocks::<T, 1>(job, rest, merge);
    });
}

/// Folds whole blocks of `LANES` elements from byte `at` on, and returns where they end.
///
/// # Safety
/// As for [`Reducer::reduce`].
#[inline(always)]
unsafe fn blocks<T: Stored, const LANES: usize>(
    job: &Job,
    mut at: usize,
    merge: impl Fn(T::Wide, T::Wide) -> T::Wide,
) -> usize {
    let &Job { sources, targets, bytes: Range { end, .. }, divisor } = job;
    while at + size_of::<[T; LANES]>() <= end {
        // SAFETY: the block lies within the job's bytes.
        let load = |source: *const u8| unsafe { source.add(at).cast::<[T; LANES]>().read_unaligned() };
        let mut folded = load(sources[0]);
        for &source in &sources[1..] {
            let (own, mut merged) = (T::widen(load(source)), T::widen(folded));
            for lane in 0..LANES {
                merged[lane] = merge(own[lane], merged[lane]);
            }
            folded = T::round(merged);
        }
        if let Some(divisor) = divisor {
            folded = T::round(Number::divided(T::widen(folded), T::from_count(divisor)));
        }
        for target in targets {
            // SAFETY: as above.
            unsafe { target.add(at).cast::<[T; LANES]>().write_unaligned(folded) }
        }
        at += size_of::<[T; LANES]>();
    }
    at
}
