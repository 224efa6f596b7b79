use ringstep_threads::Team;

use super::{Random, check, for_taps, run};
use crate::{ConvPass, ConvSpec, Extras, Isa, Window, conv};

const PASSES: [ConvPass; 3] = [ConvPass::Forward, ConvPass::InputGrad, ConvPass::FilterGrad];

fn check_passes(random: &mut Random, spec: ConvSpec) {
    let ConvSpec { batch, input, output, in_channels, out_channels, groups, window, .. } = spec;
    let (depth, width) = (in_channels / groups, out_channels / groups);
    let x = random.activations(batch * input.iter().product::<usize>() * in_channels);
    let dy = random.floats(batch * output.iter().product::<usize>() * out_channels);
    let w = random.floats(window.size.iter().product::<usize>() * depth * out_channels);
    let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|like| vec![0.0; like.len()]);
    for_taps(batch, input, output, &window, |from, to, tap| {
        for channel in 0..in_channels {
            for column in channel / depth * width..(channel / depth + 1) * width {
                let (i, o) = (from * in_channels + channel, to * out_channels + column);
                let f = (tap * depth + channel % depth) * out_channels + column;
                y[o] += f64::from(x[i]) * f64::from(w[f]);
                dx[i] += f64::from(dy[o]) * f64::from(w[f]);
                dw[f] += f64::from(x[i]) * f64::from(dy[o]);
            }
        }
    });
    for (pass, (operands, expected)) in PASSES.into_iter().zip([([&x, &w], y), ([&dy, &w], dx), ([&x, &dy], dw)]) {
        check(conv, &ConvSpec { pass, ..spec }, &operands.map(Vec::as_slice), &expected);
    }
}

fn random_spec(random: &mut Random, groups: usize, [depth, width]: [usize; 2]) -> ConvSpec {
    let (input, output, window) = random.sliding();
    let (in_channels, out_channels) = (groups * depth, groups * width);
    ConvSpec {
        pass: ConvPass::Forward,
        batch: random.up_to(3),
        input,
        output,
        in_channels,
        out_channels,
        groups,
        window,
        filter_is_steady: random.pick(&[false, true]),
    }
}

/// A flat convolution with a square filter and the same padding all round.
fn flat(
    batch: usize,
    [height, width]: [usize; 2],
    channels: [usize; 2],
    [size, stride, padding]: [usize; 3],
) -> ConvSpec {
    let window = Window {
        size: [1, size, size],
        strides: [1, stride, stride],
        dilations: [1; 3],
        padding: [0, padding, padding],
    };
    let windows = |len: usize| (len + 2 * padding - size) / stride + 1;
    let (input, output) = ([1, height, width], [1, windows(height), windows(width)]);
    ConvSpec {
        pass: ConvPass::Forward,
        batch,
        input,
        output,
        in_channels: channels[0],
        out_channels: channels[1],
        groups: 1,
        window,
        filter_is_steady: batch % 2 == 1,
    }
}

#[test]
fn dense_and_grouped() {
    let mut random = Random::new(3);
    for _ in 0..200 {
        let (groups, channels) = (random.size(&[1, 1, 3]), [(); 2].map(|()| random.size(&[3, 16, 40])));
        let spec = random_spec(&mut random, groups, channels);
        check_passes(&mut random, spec);
    }
}

#[test]
fn depthwise() {
    let mut random = Random::new(4);
    for _ in 0..120 {
        let (groups, multiplier) = (random.size(&[4, 40, 150]), random.size(&[1, 1, 1, 3]));
        let spec = random_spec(&mut random, groups, [1, multiplier]);
        check_passes(&mut random, spec);
    }
}

#[test]
fn usual_depthwise_windows() {
    let mut random = Random::new(6);
    for _ in 0..60 {
        let (size, stride) = random.pick(&[(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)]);
        let (channels, padding) = (random.size(&[4, 40, 90]), random.up_to(size + 2) - 1);
        let sides = [(); 2].map(|()| random.size(&[9, 30]).max(size.saturating_sub(2 * padding)));
        let mut spec = flat(random.up_to(3), sides, [channels; 2], [size, stride, padding]);
        spec.output[2] += random.up_to(2) - 1;
        check_passes(&mut random, ConvSpec { groups: channels, ..spec });
    }
    check_passes(&mut random, ConvSpec { groups: 9, ..flat(2, [60, 50], [9, 9], [3, 1, 1]) });
}

#[test]
fn pointwise_and_filters_larger_than_the_cache() {
    let mut random = Random::new(5);
    for spec in [
        flat(2, [9, 7], [33, 50], [1, 1, 0]),
        flat(2, [9, 7], [32, 64], [1, 2, 0]),
        flat(1, [9, 9], [130, 200], [3, 2, 1]),
        flat(3, [40, 33], [3, 288], [2, 1, 0]),
    ] {
        check_passes(&mut random, spec);
    }
}

#[test]
fn kept_filters_of_every_width_that_can_skip_zeros() {
    let mut random = Random::new(9);
    for width in (48..=200).step_by(11).chain([330, 600]) {
        let (depth, window) = (31 + random.up_to(110), random.pick(&[[1, 1, 0], [1, 2, 0], [2, 1, 1], [3, 2, 1]]));
        check_passes(&mut random, flat(1, [11, 13], [depth, width], window));
    }
}

fn uses_winograd(spec: &ConvSpec) -> bool {
    format!("{:?}", conv(spec, Isa::best(), 1)).contains("Tiling")
}

#[test]
fn three_by_three_with_any_padding() {
    let mut random = Random::new(7);
    let mut specs = vec![flat(1, [20, 24], [128, 160], [3, 1, 1]), flat(5, [16, 16], [64, 80], [3, 1, 1])];
    for _ in 0..50 {
        let channels = [(); 2].map(|()| random.pick(&[8, 16, 16, 20, 24, 32, 48, 33, 19, 37]));
        let (batch, size, padding) =
            (random.up_to(4), [(); 2].map(|()| 4 + random.up_to(18)), random.pick(&[0, 1, 1, 2, 7]));
        let mut spec = flat(batch, size, channels, [3, 1, padding]);
        spec.output[random.up_to(2)] -= random.pick(&[0, 0, 1, 2]);
        (spec.input[0], spec.output[0]) = random.pick(&[(1, 1), (1, 1), (1, 1), (2, 2)]);
        specs.push(spec);
    }
    assert!(specs.iter().filter(|spec| uses_winograd(spec)).count() > 15);
    specs.into_iter().for_each(|spec| check_passes(&mut random, spec));
}

#[test]
fn a_window_of_zeros_gives_exactly_zero() {
    let (mut random, spec) = (Random::new(8), flat(4, [14, 15], [32, 32], [3, 1, 1]));
    assert!(uses_winograd(&spec));
    let is_lit: Vec<bool> = (0..4 * 14 * 15).map(|_| random.up_to(9) == 1).collect();
    let x: Vec<f32> = is_lit.iter().flat_map(|&lit| if lit { random.floats(32) } else { vec![0.0; 32] }).collect();
    let mut sees_light = vec![false; is_lit.len()];
    for_taps(4, spec.input, spec.output, &spec.window, |from, to, _| sees_light[to] |= is_lit[from]);
    let filter = random.floats(9 * 32 * 32);
    for isa in Isa::with_emulated() {
        let y = run(&*conv(&spec, isa, 1), &mut Team::new(1), &[&x, &filter], x.len(), Extras::default());
        assert!(y.chunks(32).map(|pixel| pixel != [0.0; 32]).eq(sees_light.iter().copied()), "{isa:?}");
    }
}
