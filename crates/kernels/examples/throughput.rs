//! Prints the time and GFLOP/s of kernels by shape: `throughput [THREADS] [TEXT IN THE NAMES TO RUN]`.
//!
//! Each time is the least of many runs. Convolutions count the direct method's operations, whichever method runs.
//! A *kept* case has its weights packed, as in inference, and a *rectified* one has zeros in half of its first operand.

use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_kernels::{
    ConvPass, ConvSpec, Extras, Isa, Kernel, MatMulSpec, PoolPass, PoolSpec, Window, conv, matmul, pool,
};
use ringstep_threads::Team;

const FORWARD: [&str; 4] = ["forward", "forward, rectified", "kept", "kept, rectified"];

/// Batch, m, k, n.
const PRODUCTS: &[[usize; 4]] = &[
    [1, 64, 784, 256],
    [1, 64, 256, 128],
    [1, 64, 128, 10],
    [1, 64, 1600, 10],
    [1, 1024, 128, 128],
    [1, 1024, 128, 512],
    [1, 1024, 512, 128],
    [64, 64, 32, 64],
    [64, 64, 64, 32],
    [1, 64, 128, 512],
    [1, 1, 128, 512],
    [1, 1, 784, 256],
    [1, 8, 2048, 1000],
    [1, 512, 300, 1],
    [1, 49, 960, 160],
    [1, 333, 217, 195],
    [1, 1024, 1024, 1024],
];

/// Batch, side, input channels, output channels, groups, filter side, stride, padding.
const CONVOLUTIONS: &[[usize; 8]] = &[
    [64, 28, 1, 32, 1, 3, 1, 0],
    [64, 13, 32, 64, 1, 3, 1, 0],
    [64, 28, 16, 16, 1, 3, 1, 1],
    [64, 28, 16, 32, 1, 3, 2, 1],
    [64, 28, 16, 32, 1, 1, 2, 0],
    [64, 14, 32, 32, 1, 3, 1, 1],
    [64, 14, 32, 64, 1, 3, 2, 1],
    [64, 7, 64, 64, 1, 3, 1, 1],
    [8, 30, 21, 37, 1, 5, 1, 2],
    [1, 224, 3, 64, 1, 7, 2, 3],
    [1, 56, 64, 64, 1, 3, 1, 1],
    [1, 28, 128, 128, 1, 3, 1, 1],
    [1, 14, 256, 256, 1, 3, 1, 1],
    [8, 14, 256, 256, 1, 3, 1, 1],
    [1, 7, 512, 512, 1, 3, 1, 1],
    [1, 56, 64, 256, 1, 1, 1, 0],
    [1, 56, 256, 64, 1, 1, 1, 0],
    [1, 28, 512, 128, 1, 1, 1, 0],
    [1, 14, 256, 1024, 1, 1, 1, 0],
    [1, 7, 2048, 512, 1, 1, 1, 0],
    [1, 112, 16, 96, 1, 1, 1, 0],
    [1, 56, 144, 24, 1, 1, 1, 0],
    [1, 14, 576, 96, 1, 1, 1, 0],
    [1, 7, 960, 160, 1, 1, 1, 0],
    [1, 28, 128, 128, 32, 3, 1, 1],
    [1, 56, 144, 144, 144, 3, 1, 1],
    [1, 112, 96, 96, 96, 3, 2, 1],
    [1, 14, 384, 384, 384, 3, 1, 1],
    [1, 14, 672, 672, 672, 5, 1, 2],
    [8, 28, 16, 32, 16, 3, 1, 1],
];

/// Batch, side, channels, window side, stride, padding.
const POOLS: &[[usize; 6]] = &[
    [64, 26, 32, 2, 2, 0],
    [64, 11, 64, 2, 2, 0],
    [1, 112, 64, 3, 2, 1],
    [8, 56, 64, 56, 56, 0],
    [8, 7, 1280, 7, 1, 0],
];

struct Bench {
    isa: Isa,
    team: Team,
    filter: String,
}

/// Floats that begin on a cache line, as a runtime's would.
fn aligned(storage: &mut Vec<f32>, len: usize) -> &mut [f32] {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    *storage = (0..len + 16).map(|_| random.random_range(-0.5..0.5)).collect();
    let skip = storage.as_ptr().align_offset(64);
    &mut storage[skip..skip + len]
}

impl Bench {
    fn time<S>(
        &mut self,
        name: &str,
        plan: fn(&S, Isa, usize) -> Box<dyn Kernel>,
        spec: &S,
        lens: &[usize],
        flops: usize,
    ) {
        if !name.contains(&self.filter) {
            return;
        }
        let kernel = plan(spec, self.isa, self.team.size());
        let mut storage = vec![Vec::new(); lens.len() + 1];
        let lens = lens.iter().copied().chain([kernel.scratch_len()]);
        let mut arrays: Vec<_> = storage.iter_mut().zip(lens).map(|(storage, len)| aligned(storage, len)).collect();
        let [operands @ .., output, scratch] = &mut arrays[..] else { unreachable!() };
        if name.ends_with("rectified") {
            operands[0].iter_mut().for_each(|value| *value = value.max(0.0));
        }
        let mut copy = Vec::new();
        let packed = kernel.packing().map(|packing| {
            let copy = aligned(&mut copy, packing.floats());
            packing.fill(self.isa, &mut self.team, operands[1], copy);
            &*copy
        });
        let operands: Vec<&[f32]> = operands.iter().map(|operand| &**operand).collect();
        let (began, mut best) = (Instant::now(), Duration::MAX);
        while began.elapsed() < Duration::from_millis(120) {
            let start = Instant::now();
            kernel.run(&mut self.team, &operands, output, scratch, Extras { packed, ..Extras::default() });
            best = best.min(start.elapsed());
        }
        let seconds = best.as_secs_f64();
        println!("{name:<58} {:>9.1} µs {:>7.1} GFLOP/s", seconds * 1e6, flops as f64 / seconds / 1e9);
    }

    /// A product and the two that give its gradients.
    fn products(&mut self, [batch, m, k, n]: [usize; 4]) {
        let forward = FORWARD.map(|form| (form, [m, k, n], [k, 1], [n, 1]));
        let gradients = [("abT", [m, n, k], [n, 1], [1, n]), ("aTb", [k, m, n], [1, k], [n, 1])];
        for (form, [m, k, n], lhs, rhs) in forward.into_iter().chain(gradients) {
            let (lhs_strides, rhs_strides) = (vec![m * k, lhs[0], lhs[1]], vec![k * n, rhs[0], rhs[1]]);
            let spec = MatMulSpec {
                batch: vec![batch],
                m,
                n,
                k,
                lhs_strides,
                rhs_strides,
                rhs_is_steady: form.starts_with("kept"),
            };
            let lens = [m * k, k * n, m * n].map(|len| batch * len);
            self.time(&format!("matmul {batch} of {m}x{k}x{n} {form}"), matmul, &spec, &lens, 2 * batch * m * k * n);
        }
    }

    fn convolutions(&mut self, [batch, side, in_channels, out_channels, groups, size, stride, padding]: [usize; 8]) {
        let (input, output, window) = square(side, size, stride, padding);
        let (x, y) = (batch * side * side * in_channels, batch * output[1] * output[2] * out_channels);
        let w = size * size * in_channels / groups * out_channels;
        let forward = FORWARD.map(|form| (form, ConvPass::Forward, [x, w, y]));
        let gradients =
            [("input gradient", ConvPass::InputGrad, [y, w, x]), ("filter gradient", ConvPass::FilterGrad, [x, y, w])];
        for (form, pass, lens) in forward.into_iter().chain(gradients) {
            let spec = ConvSpec {
                pass,
                batch,
                input,
                output,
                in_channels,
                out_channels,
                groups,
                window,
                filter_is_steady: form.starts_with("kept"),
            };
            let name = format!(
                "conv {batch}x{side}x{side} {in_channels}->{out_channels} g{groups} {size}x{size}/{stride} {form}"
            );
            self.time(&name, conv, &spec, &lens, 2 * y / out_channels * w);
        }
    }

    fn pools(&mut self, [batch, side, channels, size, stride, padding]: [usize; 6]) {
        let (input, output, window) = square(side, size, stride, padding);
        let [x, y] = [input, output].map(|[_, height, width]| batch * height * width * channels);
        for (pass, lens) in
            [(PoolPass::Max, &[x, y][..]), (PoolPass::MaxGrad, &[x, y, x]), (PoolPass::SumGrad, &[y, x])]
        {
            let name = format!("pool {batch}x{side}x{side}x{channels} {size}x{size}/{stride} {pass:?}");
            self.time(&name, pool, &PoolSpec { pass, batch, input, output, channels, window }, lens, y * size * size);
        }
    }
}

fn square(side: usize, size: usize, stride: usize, padding: usize) -> ([usize; 3], [usize; 3], Window) {
    let windows = (side + 2 * padding - size) / stride + 1;
    let window = Window {
        size: [1, size, size],
        strides: [1, stride, stride],
        dilations: [1; 3],
        padding: [0, padding, padding],
    };
    ([1, side, side], [1, windows, windows], window)
}

fn main() -> Result<(), std::num::ParseIntError> {
    let mut arguments = std::env::args().skip(1);
    let threads = arguments.next().map_or(Ok(1), |text| text.parse())?;
    let mut bench = Bench { isa: Isa::best(), team: Team::new(threads), filter: arguments.next().unwrap_or_default() };
    println!("{}, {threads} threads", bench.isa.name());
    PRODUCTS.iter().for_each(|&shape| bench.products(shape));
    CONVOLUTIONS.iter().for_each(|&shape| bench.convolutions(shape));
    POOLS.iter().for_each(|&shape| bench.pools(shape));
    Ok(())
}
