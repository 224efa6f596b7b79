//! What each collective gives.

use std::ops::{Add, Div, Mul};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_collective::schedule::Ring;
use ringstep_collective::{Call, Finish, Group, Merge, Reduction, Subdivisions, Transport};
use ringstep_tensor::{DType, bf16, f16};

use crate::{groups, groups_and_tiers, join_on_hosts, layout, on_each};

trait Value: Pod + Send + Sync + PartialOrd + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const DTYPE: DType;
    fn from(value: f64) -> Self;
}

macro_rules! values {
    ($($type:ty, $dtype:ident, $from:expr;)*) => {$(
        impl Value for $type {
            const DTYPE: DType = DType::$dtype;
            fn from(value: f64) -> Self {
                $from(value)
            }
        }
    )*};
}

values! {
    f16, F16, f16::from_f64;
    bf16, BF16, bf16::from_f64;
    f32, F32, |value| value as f32;
    f64, F64, |value| value;
    i32, I32, |value| value as i32;
    i64, I64, |value| value as i64;
}

/// Plays the ring's hops one element at a time.
fn by_the_ring<T: Value>(tasks: &[usize], offsets: &[i64], inputs: &[Vec<T>], merge: Merge, finish: Finish) -> Vec<T> {
    let (ring, mut output) = (Ring::new(tasks, offsets), inputs[0].clone());
    let fields = ring.fields(size_of_val(&output[..]), size_of::<T>());
    for field in 0..fields.count {
        let hops = Vec::from_iter(ring.hops(field).take(tasks.len() - 1));
        for index in fields.range(field).step_by(size_of::<T>()).map(|byte| byte / size_of::<T>()) {
            let first = inputs[hops.first().map_or(0, |hop| hop.from)][index];
            let merged = hops.iter().map(|hop| inputs[hop.to][index]).fold(first, |arrived, own| match merge {
                Merge::Add => own + arrived,
                Merge::Mul => own * arrived,
                Merge::Min if own < arrived => own,
                Merge::Max if own > arrived => own,
                Merge::Min | Merge::Max => arrived,
            });
            output[index] = if finish == Finish::Div { merged / T::from(tasks.len() as f64) } else { merged };
        }
    }
    output
}

fn check<T: Value>(all: &[Vec<Group>], tasks: &[usize], offsets: &[i64], inputs: &[Vec<T>], ops: (Merge, Finish)) {
    let expected = by_the_ring(tasks, offsets, inputs, ops.0, ops.1);
    let expected: &[u8] = cast_slice(&expected);
    let reduction = Reduction { merge: ops.0, finish: ops.1, subdivisions: Subdivisions::Offsets(offsets.to_vec()) };
    let shape = [inputs[0].len()];
    let call = Call::new(T::DTYPE, &shape);
    for (transport, members) in all.iter().enumerate() {
        on_each(members, |member| {
            let case = format!("transport {transport}, tasks {tasks:?}, {call:?}, {reduction:?}");
            let mut data = inputs[member.rank()].clone();
            if data.len().is_multiple_of(tasks.len()) {
                let mut part = vec![0; expected.len() / tasks.len()];
                member.reduce_scatter(cast_slice(&data), &mut part, &call, &reduction).unwrap();
                assert!(part == expected[member.rank() * part.len()..][..part.len()], "reduce-scatter: {case}");
            }
            member.all_reduce(cast_slice_mut(&mut data), &call, &reduction).unwrap();
            assert!(cast_slice::<T, u8>(&data) == expected, "{case}");
        });
    }
}

#[test]
fn tensorflows_own_cases() {
    fn case<T: Value>(all: &[Vec<Group>], tasks: &[usize], subdivisions: usize, len: usize) {
        let value = |member: usize, index: usize| match T::DTYPE.is_float() {
            true => 10_f64.powi(member as i32) * index as f64,
            false => (10 * member + index) as f64,
        };
        let input = |member| Vec::from_iter((0..len).map(|index| T::from(value(member, index))));
        let stride = (tasks.iter().filter(|&&task| task == 0).count() / subdivisions) as i64;
        let offsets = Vec::from_iter((0..subdivisions as i64).map(|index| index * stride));
        check(all, tasks, &offsets, &Vec::from_iter((0..tasks.len()).map(input)), (Merge::Add, Finish::Div));
    }
    let cases: [(usize, usize, usize, &[usize]); 5] = [
        (1, 2, 1, &[1, 2, 8, 16, 1001]),
        (2, 4, 1, &[128]),
        (2, 8, 1, &[1001, 4096, 9408]),
        (2, 8, 3, &[4095, 1_045_991]),
        (4, 4, 4, &[1_045_991]),
    ];
    for (tasks, devices, subdivisions, lens) in cases {
        let tasks = layout(tasks, devices);
        let all = groups(&tasks);
        for &len in lens {
            case::<f32>(&all, &tasks, subdivisions, len);
            if len < 10_000 {
                case::<f64>(&all, &tasks, subdivisions, len);
                case::<i32>(&all, &tasks, subdivisions, len);
                case::<i64>(&all, &tasks, subdivisions, len);
            }
        }
    }
}

/// From nothing to several windows, on either side of every change of method.
fn random_len(random: &mut ChaCha8Rng) -> usize {
    let scale = random.random_range(0..19);
    random.random_range(0..1 << scale)
}

fn random_tasks(random: &mut ChaCha8Rng, size: usize) -> Vec<usize> {
    let steps = Vec::from_iter((0..size).map(|_| usize::from(random.random_bool(0.4))));
    (0..size).map(|member| steps[1..=member].iter().sum()).collect()
}

#[test]
fn random_reductions_have_the_rings_bits() {
    fn case<T: Value>(random: &mut ChaCha8Rng, all: &[Vec<Group>], tasks: &[usize]) {
        let len = random_len(random) / 2 * if random.random() { 1 } else { tasks.len() };
        let mut input = |_| Vec::from_iter((0..len).map(|_| T::from(random.random_range(-4.0..4.0))));
        let inputs = Vec::from_iter((0..tasks.len()).map(&mut input));
        let offsets = Vec::from_iter((0..random.random_range(1..4)).map(|_| random.random_range(-4..5)));
        let ops = (Merge::ALL[random.random_range(0..6) % 4], Finish::ALL[random.random_range(0..2)]);
        check(all, tasks, &offsets, &inputs, ops);
    }
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    for size in [1, 2, 2, 3, 4, 5, 7] {
        let tasks = random_tasks(random, size);
        let all = groups(&tasks);
        for _ in 0..4 {
            [case::<f16>, case::<bf16>, case::<f32>, case::<f64>, case::<i32>, case::<i64>]
                .iter()
                .for_each(|case| case(random, &all, &tasks));
        }
    }
}

#[test]
fn reductions_over_hosts_are_right_and_the_same_on_all() {
    let random = &mut ChaCha8Rng::seed_from_u64(6);
    for (processes, hosts) in [(3, 2), (8, 4), (7, 3), (17, 17), (25, 18), (32, 32), (45, 37)] {
        let tasks = Vec::from_iter((0..processes).flat_map(|task| vec![task; 1 + usize::from(task % 11 == 2)]));
        let (members, size) = (join_on_hosts(&tasks, Transport::Auto, Some(hosts)), tasks.len());
        for len in [0, 1, size, 1001 * size, if hosts == 17 { 700_001 } else { random_len(random) }] {
            let values = Vec::from_iter((0..len + size).map(|_| random.random_range(-4.0..4.0_f32)));
            let shape = [len];
            let call = Call::new(DType::F32, &shape);
            let means = on_each(&members, |member| {
                let input = &values[member.rank()..][..len];
                let (mut data, mut part) = (input.to_vec(), vec![0.0_f32; len / size]);
                member.all_reduce(cast_slice_mut(&mut data), &call, &Reduction::MEAN).unwrap();
                if len % size == 0 {
                    member
                        .reduce_scatter(cast_slice(input), cast_slice_mut(&mut part), &call, &Reduction::MEAN)
                        .unwrap();
                    assert!(part == data[member.rank() * part.len()..][..part.len()]);
                }
                data
            });
            assert!(means.iter().all(|mean| *mean == means[0]));
            for (mean, terms) in means[0].iter().zip(values.windows(size)) {
                let exact = terms.iter().map(|&term| term as f64).sum::<f64>() / size as f64;
                assert!((*mean as f64 - exact).abs() < 1e-5, "{processes} on {hosts}, {len}: {mean} for {exact}");
            }
        }
    }
}

#[test]
fn fields_of_several_segments() {
    let (random, tasks) = (&mut ChaCha8Rng::seed_from_u64(5), [0, 0, 1]);
    let inputs = tasks.map(|_| Vec::from_iter((0..1_700_001).map(|_| random.random::<f64>())));
    check(&groups(&tasks), &tasks, &[0, -2], &inputs, (Merge::Add, Finish::Div));
}

#[test]
fn edge_values() {
    fn reduce<T: Value>(members: &[Group], values: [T; 2], merge: Merge, finish: Finish) -> Vec<T> {
        let reduced = on_each(members, |member| {
            let mut data = [values[member.rank()]; 67];
            let call = Call::new(T::DTYPE, &[67]);
            member.all_reduce(cast_slice_mut(&mut data), &call, &Reduction::new(merge, finish)).unwrap();
            data
        });
        reduced.concat()
    }
    for members in groups(&[0, 1]) {
        assert_eq!(reduce(&members, [-3, -4], Merge::Add, Finish::Div), [-3; 134]);
        assert_eq!(reduce(&members, [i64::MAX, 1], Merge::Add, Finish::Id), [i64::MIN; 134]);
        for merge in [Merge::Min, Merge::Max] {
            assert!(reduce(&members, [f32::NAN, 1.0], merge, Finish::Id).iter().all(|value| value.is_nan()));
            assert!(reduce(&members, [f16::ONE, f16::NAN], merge, Finish::Id).iter().all(|value| value.is_nan()));
        }
    }
}

#[test]
fn random_movements() {
    let random = &mut ChaCha8Rng::seed_from_u64(2);
    for size in [1, 2, 3, 5, 19] {
        let all = groups_and_tiers(&random_tasks(random, size));
        for block in [0, 1, 700_001].into_iter().chain((0..12).map(|_| random_len(random))).collect::<Vec<_>>() {
            let block = if size > 5 { block / 200 } else { block };
            let mut inputs = vec![vec![0_u8; block * size]; size];
            inputs.iter_mut().for_each(|input| random.fill(&mut input[..]));
            let root = random.random_range(0..size);
            let pairs = Vec::from_iter((1..size).map(|target| (random.random_range(0..size), target)));
            let (whole, shape) = (block * size, [size, block]);
            let call = Call::new(DType::U8, &shape);
            for members in &all {
                on_each(members, |member| {
                    let (rank, input) = (member.rank(), &inputs[member.rank()]);
                    let mut output = vec![1; whole * size];
                    member.all_gather(input, &mut output, &call).unwrap();
                    assert!(output == inputs.concat());

                    output.truncate(whole);
                    member.all_to_all(input, &mut output, &call).unwrap();
                    assert!(output == Vec::from_iter(inputs.iter().map(|row| &row[rank * block..][..block])).concat());

                    member.permute(input, &mut output, &pairs, &call).unwrap();
                    let source = pairs.iter().find(|pair| pair.1 == rank);
                    assert!(output == source.map_or(vec![0; whole], |pair| inputs[pair.0].clone()));

                    output.copy_from_slice(input);
                    member.broadcast(&mut output, root, &call).unwrap();
                    assert!(output == inputs[root]);
                    member.barrier(&call).unwrap();
                });
            }
        }
    }
}
