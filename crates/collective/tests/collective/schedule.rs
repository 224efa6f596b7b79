//! The schedule, against the values in TensorFlow's own tests.

use ringstep_collective::Subdivisions::{MaxPerDevice, Offsets};
use ringstep_collective::schedule::{Pass, Ring, offsets, permutation};
use ringstep_tensor::Code;

use crate::layout;

#[test]
fn permutations_of_three_tasks_of_eight() {
    let cases = [
        ([0, 4], 0, [[0, 1, 2, 3, 4, 5, 6, 7], [4, 5, 6, 7, 0, 1, 2, 3]], [0, 4]),
        ([0, -4], 0, [[0, 1, 2, 3, 4, 5, 6, 7], [3, 2, 1, 0, 7, 6, 5, 4]], [0, 3]),
        ([3, -3], 3, [[3, 4, 5, 6, 7, 0, 1, 2], [4, 3, 2, 1, 0, 7, 6, 5]], [0, 1]),
    ];
    for (offsets, member, first_task, ranks) in cases {
        for (offset, order) in offsets.into_iter().zip(first_task) {
            let expected = Vec::from_iter([0, 8, 16].into_iter().flat_map(|base| order.map(|member| base + member)));
            assert_eq!(permutation(&layout(3, 8), offset), expected);
        }
        assert_eq!(Ring::new(&layout(3, 8), &offsets).ranks(member), ranks);
    }
}

#[test]
fn tasks_may_differ_in_size() {
    assert_eq!(permutation(&[0, 0, 0, 1, 2, 2], -1), [1, 0, 2, 3, 4, 5]);
    assert_eq!(permutation(&[0, 0, 0, 1, 2, 2], i64::MIN), [0, 2, 1, 3, 5, 4]);
}

#[test]
fn offsets_follow_the_tensors_size() {
    let cases = [
        ((3, 8), 4, MaxPerDevice(0), vec![0], vec![0]),
        ((3, 8), 96, MaxPerDevice(0), vec![0], vec![0]),
        ((3, 8), 144 << 20, MaxPerDevice(0), vec![0, -4], vec![0, 3]),
        ((4, 1), 100 << 20, MaxPerDevice(0), vec![0, -1], vec![0, 0]),
        ((4, 1), 100 << 20, MaxPerDevice(4), vec![0, -1, 2, -3], vec![0; 4]),
        ((4, 1), 100 << 20, MaxPerDevice(-1), vec![0], vec![0]),
        ((4, 1), 100 << 20, Offsets(vec![0]), vec![0], vec![0]),
    ];
    for ((tasks, devices), bytes, subdivisions, expected, ranks) in cases {
        let tasks = layout(tasks, devices);
        assert_eq!(offsets(&subdivisions, &tasks, bytes).unwrap()[..], expected);
        assert_eq!(Ring::new(&tasks, &expected).ranks(0), ranks);
    }
    assert!([0, -1, 2, -3].iter().all(|&offset| permutation(&layout(4, 1), offset) == [0, 1, 2, 3]));
    assert_eq!(offsets(&MaxPerDevice(0), &[0, 0], 0).unwrap_err().code(), Code::Internal);
    assert_eq!(offsets(&MaxPerDevice(-2), &[0, 0], 8).unwrap_err().code(), Code::Internal);
}

#[test]
fn aligned_fields_still_grow() {
    let fields = Ring::new(&layout(1, 4), &[0]).fields(256 * 4, 4);
    assert_eq!(Vec::from_iter((0..4).map(|field| fields.range(field).len() / 4)), [80, 80, 80, 16]);
}

#[test]
fn there_may_be_more_fields_than_sixteen_bits_count() {
    let ring = Ring::new(&layout(1, 200), &Vec::from_iter(0..200));
    let fields = ring.fields(40_000 * 64 - 40_000 * 4, 4);
    assert_eq!((fields.count, fields.range(37_000)), (40_000, 37_000 * 64..37_001 * 64));
    assert_eq!(ring.fold_order(39_999)[..2], [198, 199]);
}

#[test]
fn hops_follow_the_flags_of_each_pass() {
    for size in 2..7 {
        let ring = Ring::new(&layout(1, size), &[0, -1, 2]);
        for (field, member) in (0..3 * size).flat_map(|field| (0..size).map(move |member| (field, member))) {
            let (chunk, rank) = (field / 3, ring.ranks(member)[field % 3]);
            let is_chunk_minus = |distance: usize| (rank + distance) % size == chunk;
            for (pass, shift) in [(Pass::Reduce, 0), (Pass::Distribute, 1)] {
                let hops = Vec::from_iter(ring.hops(field).filter(|hop| hop.pass == pass));
                let received = Vec::from_iter(hops.iter().filter(|hop| hop.to == member));
                assert_eq!(received.len(), usize::from(!is_chunk_minus(shift)));
                assert_eq!(
                    hops.iter().filter(|hop| hop.from == member).count(),
                    usize::from(!is_chunk_minus(shift + 1))
                );
                assert_eq!(received.iter().any(|hop| hop.completes), pass == Pass::Reduce && is_chunk_minus(1));
                assert!(received.iter().all(|hop| (ring.ranks(hop.from)[field % 3] + 1) % size == rank));
            }
        }
    }
}
