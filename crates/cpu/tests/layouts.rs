//! Fused kernels on operands of every layout, with each engine, against the plain evaluator.

mod common;

use common::Path;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_cpu::Isa;
use ringstep_ir::{BinaryOp, Builder, Expr, Graph, Indexing, Type};
use ringstep_tensor::{DType, Tensor};

/// Checks a graph on small integers, whose sums are exact in any order. Integer parameters are below `limit`.
fn check(graph: &Graph, limit: i32) {
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let random = |ty: &Type| {
        let range = if ty.dtype.is_float() { -2..3 } else { -1..limit };
        let values: Vec<i32> = (0..ty.count()).map(|_| rng.random_range(range.clone())).collect();
        Tensor::new(&ty.shape, &values).unwrap().cast(ty.dtype).unwrap()
    };
    let params: Vec<_> = graph.params.iter().map(random).collect();
    let numbers = |all: Vec<Tensor>| all.iter().map(|one| one.to_vec::<f64>().unwrap()).collect::<Vec<_>>();
    let expected = numbers(graph.evaluate(&params).unwrap());
    for isa in Isa::available() {
        for (replicas, threads) in [(1, 1), (1, 3), (2, 2)] {
            let path = Path { isa, replicas, threads, ..Path::single() };
            assert!(
                numbers(path.run(graph, &params).unwrap()) == expected,
                "{path:?}\n{}",
                path.compile(graph).0.describe()
            );
        }
    }
}

fn floats<'b>(builder: &'b Builder, shape: &[usize]) -> Expr<'b> {
    builder.param(Type::new(DType::F32, shape))
}

#[test]
fn rows_of_any_width_are_read_written_and_folded() {
    for [planes, rows, width] in [
        [1, 1, 1],
        [2, 3, 7],
        [3, 5, 8],
        [2, 9, 10],
        [5, 31, 32],
        [3, 40, 45],
        [2, 60, 197],
        [1, 3, 1500],
        [2, 1, 20_000],
    ] {
        let builder = &Builder::default();
        let [wide, by_row, by_column, by_plane, swapped] = [
            [planes, rows, 2 * width + 3],
            [planes, rows, 1],
            [1, 1, width],
            [planes, 1, width],
            [rows, planes, width],
        ]
        .map(|shape| floats(builder, &shape));
        let masks = [width, 1].map(|last| builder.param(Type::new(DType::Bool, [planes, rows, last])));
        let x = wide.slice_axis(2, 3..3 + width).unwrap() * by_row + by_column - swapped.transpose(&[1, 0, 2]).unwrap();
        let y = x.when(masks[0], by_plane).unless(masks[1] & x.less(0.0), 1.0);
        let mut outputs =
            vec![y.less(x), Expr::concat(&[x + 1.0, y, by_row.broadcast_to(x.shape()).unwrap()], 2).unwrap()];
        for axes in [&[2][..], &[1], &[0, 1], &[0, 2], &[0, 1, 2]] {
            outputs.extend([BinaryOp::Add, BinaryOp::Max].map(|op| y.reduce(op, axes).unwrap()));
        }
        check(&builder.finish(outputs.into_iter().map(Expr::output).collect()).unwrap(), 1);
    }
}

#[test]
fn scales_and_totals_of_each_example_hold_over_its_many_short_rows() {
    for shape in [[3, 900, 3, 5], [2, 500, 3, 9], [3, 2100, 3, 1], [2, 97, 4, 16], [5, 4500, 1, 1], [2, 40, 5, 37]] {
        let [examples, _, groups, width] = shape;
        let builder = &Builder::default();
        let [x, by_group, by_channel, shared] =
            [shape, [examples, 1, groups, 1], [examples, 1, groups, width], [1, 1, groups, width]]
                .map(|shape| floats(builder, &shape));
        let y = (x - by_group) * by_channel + shared;
        let mut outputs = vec![Expr::concat(&[y, x * by_group], 3).unwrap()];
        for axes in [&[1][..], &[1, 3], &[0, 1], &[1, 2, 3]] {
            outputs.extend([BinaryOp::Add, BinaryOp::Max].map(|op| y.reduce(op, axes).unwrap()));
        }
        // Alone, an output is not held to the rows of the others.
        for chosen in [&outputs[..], &outputs[..1], &outputs[1..3], &outputs[3..5]] {
            check(&builder.finish(chosen.iter().copied().map(Expr::output).collect()).unwrap(), 1);
        }
    }
}

#[test]
fn a_product_is_scaled_and_totalled_by_example() {
    for [examples, rows, groups, width] in [[3, 700, 3, 5], [4, 333, 6, 4]] {
        let builder = &Builder::default();
        let [x, weights, by_group] = [&[examples * rows, 20][..], &[20, groups * width], &[examples, 1, groups, 1]]
            .map(|shape| floats(builder, shape));
        let y = x.dot(weights).unwrap().reshape([examples, rows, groups, width]).unwrap() * by_group;
        for outputs in [vec![y.output()], vec![y.output(), y.sum(&[1, 3]).unwrap().output()]] {
            check(&builder.finish(outputs).unwrap(), 1);
        }
    }
}

#[test]
fn more_live_values_than_registers_are_kept_in_memory() {
    let builder = &Builder::default();
    let x = floats(builder, &[77]);
    let terms: Vec<_> = (0..20).map(|term| x * f64::from(term)).collect();
    let top = terms.iter().fold(x, |top, &term| top.max(term));
    check(&builder.finish(vec![terms.iter().fold(x, |sum, &term| (term - top) - sum).output()]).unwrap(), 1);
}

#[test]
fn a_few_rows_update_a_table_in_one_pass_and_with_no_dense_gradient() {
    for (dtype, [height, width]) in [(DType::I32, [3000, 32]), (DType::I64, [900, 5]), (DType::I32, [70, 1100])] {
        let builder = &Builder::default();
        let [table, moment] = [(); 2].map(|()| floats(builder, &[height, width]));
        let (ids, rows) = (builder.param(Type::new(dtype, [2, 15])), floats(builder, &[2, 15, width]));
        let zeros = builder.zeros(&table.ty()).unwrap();
        let gradient = zeros.scatter(ids, rows, Indexing::default(), Some(BinaryOp::Add)).unwrap();
        let moment = moment + gradient;
        let graph = builder.finish(vec![(table - gradient * moment).overwriting(0), moment.overwriting(1)]).unwrap();
        // Few distinct rows repeat, and some of many are out of range.
        [4, height as i32 + 9].into_iter().for_each(|limit| check(&graph, limit));
        let executable = Path::single().compile(&graph).0;
        assert_eq!((executable.describe().lines().count(), executable.schedules()[0].arena_bytes), (2, 0));
    }
}

#[test]
fn computed_parts_are_joined_without_a_copy() {
    let builder = &Builder::default();
    let x = floats(builder, &[6, 16]);
    let graph = builder.finish(vec![Expr::concat(&[x * 2.0, x.abs(), x], 1).unwrap().output()]).unwrap();
    check(&graph, 1);
    assert_eq!(Path::single().compile(&graph).0.schedules()[0].steps.len(), 1);
}

#[test]
fn a_product_that_is_read_transposed_is_made_so() {
    let builder = &Builder::default();
    let [keys, queries] = [[3, 20, 8], [3, 8, 24]].map(|shape| floats(builder, &shape).abs());
    let scores = keys.dot(queries).unwrap().matrix_transpose().unwrap();
    let graph = builder.finish(vec![scores.output()]).unwrap();
    check(&graph, 1);
    assert_eq!(Path::single().compile(&graph).0.schedules()[0].steps.len(), 3);
}

#[test]
fn cheap_values_are_computed_again_and_not_stored() {
    let builder = &Builder::default();
    let centred = floats(builder, &[64, 128]) - floats(builder, &[64, 1]);
    let graph = builder.finish(vec![(centred * centred.square().sum(&[1]).unwrap()).output()]).unwrap();
    check(&graph, 1);
    assert_eq!(Path::single().compile(&graph).0.schedules()[0].arena_bytes, 64 * size_of::<f32>());
}

#[test]
fn products_behind_a_rectifier_keep_their_epilogues() {
    let builder = &Builder::default();
    let [x, weights, bias, slope] = [[70, 100], [100, 200], [1, 200], [70, 136]].map(|shape| floats(builder, &shape));
    let forward = (x.relu().dot(weights).unwrap() + bias).relu();
    let backward = forward.matrix_transpose().unwrap().dot(slope).unwrap().abs();
    check(&builder.finish(vec![forward.output(), backward.output()]).unwrap(), 1);
}

#[test]
fn sparse_tables_and_joins_meet_groups_of_other_dtypes() {
    let builder = &Builder::default();
    let (ids, rows) = (builder.param(Type::new(DType::I32, [5])), floats(builder, &[5, 16]));
    let zeros = builder.zeros(&Type::new(DType::F32, [40, 16])).unwrap();
    let table = zeros.scatter(ids, rows, Indexing::default(), Some(BinaryOp::Add)).unwrap();
    let tripled = (table.cast(DType::F64) * 3.0).cast(DType::F32);
    check(&builder.finish(vec![Expr::concat(&[tripled, table], 1).unwrap().output()]).unwrap(), 40);
}

#[test]
fn no_zero_is_skipped_where_it_meets_an_infinity() {
    let builder = &Builder::default();
    let mut extra = vec![0f32; 64 * 256];
    extra[5000] = f32::INFINITY;
    let weights = floats(builder, &[64, 256]) + builder.constant(Tensor::new([64, 256], &extra).unwrap());
    let product = floats(builder, &[40, 64]).relu().dot(weights).unwrap();
    check(&builder.finish(vec![product.unless(product.not_equal(product), 0.5).output()]).unwrap(), 1);
}
