use super::{Random, check, for_taps};
use crate::{PoolPass, PoolSpec, pool};

fn check_passes(spec: PoolSpec, x: &[f32], dy: &[f32]) {
    let PoolSpec { batch, input, output, channels, window, .. } = spec;
    let (mut max, mut sum) = (vec![f64::NEG_INFINITY; dy.len()], vec![0.0; dy.len()]);
    let (mut max_grad, mut sum_grad) = (vec![0.0; x.len()], vec![0.0; x.len()]);
    let mut winners = vec![None; dy.len()];
    for_taps(batch, input, output, &window, |from, to, _| {
        for (i, o) in (0..channels).map(|channel| (from * channels + channel, to * channels + channel)) {
            let value = f64::from(x[i]);
            max[o] = if value > max[o] || value.is_nan() { value } else { max[o] };
            sum[o] += value;
            sum_grad[i] += f64::from(dy[o]);
            winners[o] = winners[o]
                .filter(|&winner: &usize| x[i].partial_cmp(&x[winner]).is_none_or(|order| order.is_le()))
                .or(Some(i));
        }
    });
    for (winner, &gradient) in winners.iter().zip(dy) {
        winner.iter().for_each(|&winner| max_grad[winner] += f64::from(gradient));
    }
    check(pool, &PoolSpec { pass: PoolPass::Max, ..spec }, &[x], &max);
    check(pool, &PoolSpec { pass: PoolPass::Sum, ..spec }, &[x], &sum);
    check(pool, &PoolSpec { pass: PoolPass::MaxGrad, ..spec }, &[x, dy], &max_grad);
    check(pool, &PoolSpec { pass: PoolPass::SumGrad, ..spec }, &[dy], &sum_grad);
}

#[test]
fn any_window_with_ties_and_nan() {
    let mut random = Random::new(6);
    for case in 0..200 {
        let (input, mut output, mut window) = random.sliding();
        if case % 3 == 0 {
            (window.strides, window.dilations) = (window.size, [1; 3]);
            output = [0, 1, 2].map(|axis| {
                (input[axis] + window.padding[axis] + case % 2).div_ceil(window.size[axis]).max(2) - 1 + case / 3 % 2
            });
        }
        let (batch, channels) = (random.up_to(4), random.size(&[3, 20, 70]));
        let len = |sizes: [usize; 3]| batch * sizes.iter().product::<usize>() * channels;
        let mut x: Vec<f32> = random.floats(len(input)).iter().map(|value| (value * 3.0).round()).collect();
        x[random.up_to(len(input)) - 1] = f32::NAN;
        let dy = random.floats(len(output));
        check_passes(PoolSpec { pass: PoolPass::Max, batch, input, output, channels, window }, &x, &dy);
    }
}
