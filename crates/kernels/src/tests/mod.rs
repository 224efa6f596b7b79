//! Every kernel against its plain definition, on seeded random shapes.

mod conv;
mod matmul;
mod pool;

use std::fmt::Debug;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_threads::Team;

use crate::{Extras, Isa, Kernel, Tail, Window};

/// The largest error of any element, relative to the root mean square of the result.
const TOLERANCE: f64 = 2e-5;

struct Random(ChaCha8Rng);

impl Random {
    fn new(seed: u64) -> Random {
        Random(ChaCha8Rng::seed_from_u64(seed))
    }

    fn up_to(&mut self, most: usize) -> usize {
        self.0.random_range(1..=most)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// Up to one of `limits`, so that small and large sizes both come up.
    fn size(&mut self, limits: &[usize]) -> usize {
        let most = self.pick(limits);
        self.up_to(most)
    }

    fn floats(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.0.random_range(-1.0..1.0)).collect()
    }

    /// As `floats`, but in every other array most are zeros, as behind a rectifier.
    fn activations(&mut self, len: usize) -> Vec<f32> {
        let cut = self.pick(&[-1.0, -1.0, 0.0, 0.6]);
        self.floats(len).into_iter().map(|value| if value < cut { 0.0 } else { value }).collect()
    }

    /// An input size, an output size and a window in one to three dimensions, with any padding on either side.
    fn sliding(&mut self) -> ([usize; 3], [usize; 3], Window) {
        let (mut input, mut output) = ([1; 3], [1; 3]);
        let mut window = Window { size: [1; 3], strides: [1; 3], dilations: [1; 3], padding: [0; 3] };
        let (rank, is_padded) = (self.pick(&[1, 2, 2, 3]), self.pick(&[false, true]));
        for axis in 3 - rank..3 {
            window.size[axis] = self.up_to(4);
            window.strides[axis] = self.size(&[1, 2, 4]);
            window.dilations[axis] = self.size(&[1, 1, 3]);
            let span = (window.size[axis] - 1) * window.dilations[axis] + 1;
            let [before, after] = [(); 2].map(|()| if is_padded { self.up_to(span + 1) - 1 } else { 0 });
            input[axis] = self.size(&[3, [700, 24, 7][rank - 1]]).max(span.saturating_sub(before + after));
            output[axis] = (input[axis] + before + after - span) / window.strides[axis] + 1;
            window.padding[axis] = before;
        }
        (input, output, window)
    }
}

/// Calls `visit(input pixel, output pixel, tap)` for each tap inside the input, window by window.
fn for_taps(
    batch: usize,
    input: [usize; 3],
    output: [usize; 3],
    window: &Window,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let position = |index: usize, [_, h, w]: [usize; 3]| [index / w / h, index / w % h, index % w];
    let windows: usize = output.iter().product();
    for to in 0..batch * windows {
        for tap in 0..window.size.iter().product() {
            let (corner, within) = (position(to % windows, output), position(tap, window.size));
            let from = (0..3).try_fold(to / windows, |pixel, axis| {
                let padded = corner[axis] * window.strides[axis] + within[axis] * window.dilations[axis];
                let at = padded.checked_sub(window.padding[axis]).filter(|&at| at < input[axis])?;
                Some(pixel * input[axis] + at)
            });
            from.into_iter().for_each(|from| visit(from, to, tap));
        }
    }
}

/// Runs `kernel` in memory that is full of NaN, and checks that it stays inside its slices.
fn run(kernel: &dyn Kernel, team: &mut Team, operands: &[&[f32]], len: usize, extras: Extras) -> Vec<f32> {
    const GUARD: usize = 65;
    const MARK: f32 = 12345.0;
    let guarded = |len| [vec![MARK; GUARD], vec![f32::NAN; len], vec![MARK; GUARD]].concat();
    let (mut output, mut scratch) = (guarded(len), guarded(kernel.scratch_len()));
    kernel.run(team, operands, &mut output[GUARD..][..len], &mut scratch[GUARD..][..kernel.scratch_len()], extras);
    for buffer in [&output, &scratch] {
        assert!(
            buffer[..GUARD].iter().chain(&buffer[buffer.len() - GUARD..]).all(|&value| value == MARK),
            "{kernel:?}"
        );
    }
    output[GUARD..][..len].to_vec()
}

/// Checks a kernel on each instruction set, alone and on a team, with and without each of the extras.
fn check<S: Debug>(plan: fn(&S, Isa, usize) -> Box<dyn Kernel>, spec: &S, operands: &[&[f32]], expected: &[f64]) {
    let finite = || expected.iter().filter(|value| value.is_finite());
    let scale = (finite().map(|value| value * value).sum::<f64>() / finite().count() as f64).sqrt().max(1.0);
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for threads in [1, 2 + expected.len() % 5] {
        let mut team = Team::new(threads);
        for isa in Isa::with_emulated() {
            let kernel = plan(spec, isa, threads);
            let context = || format!("{spec:?} on {isa:?} with {threads} threads");
            let plain = run(&*kernel, &mut team, operands, expected.len(), Extras::default());
            for (index, (&got, &want)) in plain.iter().zip(expected).enumerate() {
                let is_close = same(got, want as f32) || (f64::from(got) - want).abs() <= TOLERANCE * scale;
                assert!(is_close, "element {index} is {got}, not {want}, for {}", context());
            }
            let mark = |value: f32, index: usize| value * 2.0 + (index % 1009) as f32;
            let epilogue = |piece: &mut [f32], start: usize, member: usize| {
                assert!(member < threads);
                piece.iter_mut().zip(start..).for_each(|(value, index)| *value = mark(*value, index));
            };
            let packed = kernel.packing().map(|packing| {
                let mut copy = vec![f32::NAN; packing.floats()];
                packing.fill(isa, &mut team, operands[1], &mut copy);
                copy
            });
            let extras = Extras { packed: packed.as_deref(), tail: None, epilogue: Some(&epilogue) };
            let marked = run(&*kernel, &mut team, operands, expected.len(), extras);
            let wrong = (0..plain.len()).find(|&index| !same(marked[index], mark(plain[index], index)));
            assert_eq!(wrong, None, "the epilogue must see each element once, with the same bits, for {}", context());
            assert_eq!(first_wrong_tail(&*kernel, &mut team, operands, &plain), None, "the tail of {}", context());
        }
    }
}

/// Runs `kernel` with some steps of a tail, and compares that with those steps done on its `plain` result.
fn first_wrong_tail(kernel: &dyn Kernel, team: &mut Team, operands: &[&[f32]], plain: &[f32]) -> Option<usize> {
    let (width, mut random) = (kernel.tail_width()?, Random::new(plain.len() as u64));
    let [bias, mean, scale, shift, residual] = [width, width, width, width, plain.len()]
        .map(|len| random.pick(&[true, true, false]).then(|| random.floats(len)));
    let [floor, ceiling] = [-0.5, 1.5].map(|limit| random.pick(&[None, Some(limit)]));
    let tail = Tail { bias, mean, scale, shift, residual, floor, ceiling };
    let extras = Extras { tail: Some(&tail.map(Vec::as_slice)), ..Extras::default() };
    let got = run(kernel, team, operands, plain.len(), extras);
    (0..plain.len()).find(|&index| {
        let at = tail.map(|array| array[index % array.len()]);
        let centred = plain[index] + at.bias.unwrap_or(0.0) - at.mean.unwrap_or(0.0);
        let sum = centred * at.scale.unwrap_or(1.0) + at.shift.unwrap_or(0.0) + at.residual.unwrap_or(0.0);
        let want = sum.clamp(floor.unwrap_or(f32::NEG_INFINITY), ceiling.unwrap_or(f32::INFINITY));
        let is_close = (got[index] - want).abs() <= 1e-6 * (3.0 + centred.abs());
        !(is_close || got[index] == want || (got[index].is_nan() && want.is_nan()))
    })
}
