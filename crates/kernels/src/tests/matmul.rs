use ringstep_threads::Team;

use super::{Random, check};
use crate::{Isa, MatMulSpec, matmul};

/// Strides for `sizes`, and the length that they span: usually row- or column-major, at times padded or broadcast.
fn layout(random: &mut Random, sizes: &[usize]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..sizes.len()).rev().collect();
    order.swap(0, random.pick(&[0, 1]));
    order.swap(1, random.pick(&[1, 1, sizes.len() - 1]));
    let (mut strides, mut stride) = (vec![0; sizes.len()], random.pick(&[1, 1, 1, 1, 1, 1, 1, 2]));
    for axis in order {
        if random.up_to(if axis + 2 < sizes.len() { 3 } else { 20 }) > 1 {
            strides[axis] = stride;
            stride *= sizes[axis] + random.pick(&[0, 0, 3]);
        }
    }
    let len = sizes.iter().zip(&strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>() + 1;
    (strides, len)
}

fn check_random_layout(random: &mut Random, batch: Vec<usize>, [m, n, k]: [usize; 3]) {
    let (lhs_strides, lhs_len) = layout(random, &[&batch[..], &[m, k]].concat());
    let (rhs_strides, rhs_len) = layout(random, &[&batch[..], &[k, n]].concat());
    let (lhs, rhs, rank) = (random.activations(lhs_len), random.floats(rhs_len), batch.len());
    let element = |index: usize| {
        let (mut product, mut left, mut right) =
            (index / n / m, index / n % m * lhs_strides[rank], index % n * rhs_strides[rank + 1]);
        for axis in (0..rank).rev() {
            left += product % batch[axis] * lhs_strides[axis];
            right += product % batch[axis] * rhs_strides[axis];
            product /= batch[axis];
        }
        let term = |p| f64::from(lhs[left + p * lhs_strides[rank + 1]]) * f64::from(rhs[right + p * rhs_strides[rank]]);
        (0..k).map(term).sum()
    };
    let expected: Vec<f64> = (0..batch.iter().product::<usize>() * m * n).map(element).collect();
    check(
        matmul,
        &MatMulSpec { batch, m, n, k, lhs_strides, rhs_strides, rhs_is_steady: (m + k) % 2 == 0 },
        &[&lhs, &rhs],
        &expected,
    );
}

#[test]
fn small_batches_in_any_layout() {
    let mut random = Random::new(1);
    for _ in 0..600 {
        let batch = (1..random.up_to(3)).map(|_| random.up_to(3)).collect();
        let sizes = [(); 3].map(|()| random.size(&[1, 5, 20, 70, 150]));
        check_random_layout(&mut random, batch, sizes);
    }
}

#[test]
fn shapes_that_span_several_blocks() {
    let mut random = Random::new(2);
    let shapes =
        [[1000, 70, 40], [50, 600, 300], [9, 20, 3000], [1, 4500, 70], [3, 700, 600], [2100, 1, 300], [64, 64, 1100]];
    for sizes in shapes.repeat(4) {
        check_random_layout(&mut random, Vec::new(), sizes);
    }
}

#[test]
fn tall_products_of_every_width_that_can_skip_zeros() {
    let mut random = Random::new(3);
    for n in (48..=330).step_by(9).chain((96..=480).step_by(32)) {
        let sizes = [15 + random.size(&[60, 600]), n, 31 + random.up_to(110)];
        check_random_layout(&mut random, Vec::new(), sizes);
    }
}

#[test]
fn no_zero_is_skipped_where_it_meets_an_infinity() {
    let (mut random, [m, n, k]) = (Random::new(4), [700, 150, 40]);
    let (mut lhs, mut rhs) = (random.floats(m * k), random.floats(k * n));
    lhs[..650 * k].iter_mut().for_each(|value| *value = value.max(0.0));
    rhs[7 * n + 70] = f32::INFINITY;
    let term = |at: usize, p: usize| f64::from(lhs[at / n * k + p]) * f64::from(rhs[p * n + at % n]);
    let expected: Vec<f64> = (0..m * n).map(|at| (0..k).map(|p| term(at, p)).sum()).collect();
    for rhs_is_steady in [false, true] {
        let (lhs_strides, rhs_strides) = (vec![k, 1], vec![n, 1]);
        let spec = MatMulSpec { batch: Vec::new(), m, n, k, lhs_strides, rhs_strides, rhs_is_steady };
        check(matmul, &spec, &[&lhs, &rhs], &expected);
    }
}

fn square(size: usize) -> MatMulSpec {
    MatMulSpec {
        batch: Vec::new(),
        m: size,
        n: size,
        k: size,
        lhs_strides: vec![size, 1],
        rhs_strides: vec![size, 1],
        rhs_is_steady: false,
    }
}

#[test]
fn a_small_product_leaves_the_team_asleep() {
    let (kernel, mut team) = (matmul(&square(32), Isa::best(), 8), Team::new(8));
    let asleep = format!("{team:?}");
    assert_eq!(super::run(&*kernel, &mut team, &[&[1.0; 1024], &[1.0; 1024]], 1024, Default::default()), [32.0; 1024]);
    assert_eq!(format!("{team:?}"), asleep);
}

#[test]
#[should_panic(expected = "an operand has 8 floats, not 9")]
fn a_short_operand_is_refused() {
    super::run(&*matmul(&square(3), Isa::best(), 1), &mut Team::new(1), &[&[0.0; 9], &[0.0; 8]], 9, Default::default());
}
