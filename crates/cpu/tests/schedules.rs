//! What is fused, exchanged and overwritten, read off the printed forms: a lost fusion shows without any timing.

mod common;

use common::Path;
use expect_test::expect;
use ringstep_cpu::{Threads, Workspace};
use ringstep_ir::{BinaryOp, Builder, Graph, Indexing, Shard, Type, gradients, suited_turns};
use ringstep_tensor::{Code, DType, Tensor};

fn floats(shape: &[usize]) -> Type {
    Type::new(DType::F32, shape)
}

/// One step of gradient descent with momentum on a rectified layer, which fails if the loss is not finite.
fn training_step() -> Graph {
    let builder = Builder::default();
    let [x, weights, velocity] = [&[8, 4][..], &[4, 6], &[4, 6]].map(|shape| builder.param(floats(shape)));
    let bias = builder.param(floats(&[6]));
    let loss = (x.dot(weights).unwrap() + bias).relu().square().reduce_all(BinaryOp::Add).unwrap();
    builder.check(loss.is_finite(), loss, Code::InvalidArgument, "the loss is {}").unwrap();
    let slope = gradients(&[(loss, loss.literal(1.0))], &[weights]).unwrap()[0].unwrap();
    let velocity = velocity * 0.5 + slope;
    builder.finish(vec![loss.output(), (weights - velocity).overwriting(1), velocity.overwriting(2)]).unwrap()
}

#[test]
fn a_graph_prints_one_node_a_line() {
    expect![[r#"
        %0: float32[8, 4] = param<0>
        %1: float32[4, 6] = param<1>
        %2: float32[4, 6] = param<2>
        %3: float32[6] = param<3>
        %4: float32[8, 6] = dot %0, %1
        %5: float32[1, 6] = reshape %3
        %6: float32[8, 6] = broadcast %5
        %7: float32[8, 6] = add %4, %6
        %8: float32[8, 6] = relu %7
        %9: float32[8, 6] = mul %8, %8
        %10: float32[1, 1] = reduce<add> %9
        %11: float32[] = reshape %10
        %12: float32[] = abs %11
        %13: float32[] = const<inf>
        %14: bool[] = less %12, %13
        %15: bool[] = check<"the loss is {}"> %14, %11
        %16: float32[8, 6] = add %8, %8
        %17: float32[1, 1] = const<[0]>
        %18: float32[8, 6] = broadcast %17
        %19: bool[8, 6] = less %18, %8
        %20: float32[8, 6] = select %19, %16, %18
        %21: float32[4, 8] = transpose<1, 0> %0
        %22: float32[4, 6] = dot %21, %20
        %23: float32[1, 1] = const<[0.5]>
        %24: float32[4, 6] = broadcast %23
        %25: float32[4, 6] = mul %2, %24
        %26: float32[4, 6] = add %25, %22
        %27: float32[4, 6] = sub %1, %26
        return %11
        overwrite param<1> with %27
        overwrite param<2> with %26
    "#]]
    .assert_eq(&training_step().to_string());
}

#[test]
fn the_verifier_names_a_broken_node() {
    let mut graph = training_step();
    graph.nodes[4].operands.swap(0, 1);
    assert_eq!(graph.verify().unwrap_err().message(), "%4: cannot multiply float32[4, 6] by float32[8, 4]");
}

#[test]
fn one_device_fuses_the_epilogue_and_updates_in_place() {
    expect![[r#"
        float32[8, 6] @0 = dot(float32[8, 4] param0, float32[4, 6] param1)
        for 48: t2 = add(@0, param3[8:0, 6:1]); t3 = relu(t2); t4 = mul(t3, t3); output0[48:0] add= t4; t7 = add(t3, t3); t8 = less(0, t3); t9 = select(t8, t7, 0); @0 = t9
        for 1: t2 = abs(output0); t3 = less(t2, inf); @192 = t3
        bool[] @256 = check<"the loss is {}">(bool[] @192, float32[] output0)
        float32[4, 6] @192 = dot(float32[4, 8] param0[4:1, 8:4], float32[8, 6] @0)
        sync 1
        for 24: t4 = mul(param2, 0.5); t5 = add(t4, @192); t6 = sub(param1, t5); param1 = t6; param2 = t5
    "#]].assert_eq(&Path::single().compile(&training_step()).0.describe());
}

#[test]
fn two_branches_that_are_added_each_keep_their_own_epilogue() {
    let builder = Builder::default();
    let x = builder.param(floats(&[8, 4]));
    let [first, second] =
        [(); 2].map(|()| x.dot(builder.param(floats(&[4, 6]))).unwrap() + builder.param(floats(&[6])));
    let graph = builder.finish(vec![(first + second).relu().output()]).unwrap();
    expect![[r#"
        float32[8, 6] @0 = dot(float32[8, 4] param0, float32[4, 6] param1) then t2 = add(@0, param2[8:0, 6:1]); @0 = t2
        float32[8, 6] @192 = dot(float32[8, 4] param0, float32[4, 6] param3) then t3 = add(@192, param4[8:0, 6:1]); t4 = add(@0, t3); t5 = relu(t4); output0 = t5
    "#]].assert_eq(&Path::single().compile(&graph).0.describe());
}

#[test]
fn each_replica_reduces_and_applies_its_own_slice_in_one_pass() {
    let (executable, gathers) = Path { batch: 8, replicas: 2, ..Path::single() }.compile(&training_step());
    assert_eq!(gathers, 0);
    expect![[r#"
        float32[4, 6] @0 = dot(float32[4, 4] param0+16, float32[4, 6] param1)
        for 24: t2 = add(@0, param3[4:0, 6:1]); t3 = relu(t2); t4 = mul(t3, t3); @128[24:0] add= t4; t7 = add(t3, t3); t8 = less(0, t3); t9 = select(t8, t7, 0); @0 = t9
        sync 1
        for 1: t3 = add(peer0.0, peer1.0); t4 = abs(t3); t5 = less(t4, inf); @192 = t5; @256 = t3
        bool[] @320 = check<"the loss is {}">(bool[] @192, float32[] @256)
        float32[4, 6] @192 = dot(float32[4, 4] param0+16[4:1, 4:4], float32[4, 6] @0)
        sync 3
        for 12: t5 = mul(param2+12, 0.5); t6 = add(peer0.1+12, peer1.1+12); t7 = add(t5, t6); t8 = sub(param1+12, t7); param1+12 = t8; param2+12 = t7
    "#]].assert_eq(&executable.schedules()[1].to_string());
}

#[test]
fn a_turn_goes_forward_and_backward_before_the_next_begins() {
    let (executable, gathers) = Path { batch: 8, replicas: 2, turns: 2, ..Path::single() }.compile(&training_step());
    assert_eq!(gathers, 0);
    expect![[r#"
        float32[2, 6] @0 = dot(float32[2, 4] param0+16, float32[4, 6] param1)
        for 12: t2 = add(@0, param3[2:0, 6:1]); t3 = relu(t2); t4 = mul(t3, t3); @64[12:0] add= t4; t7 = add(t3, t3); t8 = less(0, t3); t9 = select(t8, t7, 0); @0 = t9
        float32[4, 6] @128 = dot(float32[4, 2] param0+16[4:1, 2:4], float32[2, 6] @0)
        float32[2, 6] @0 = dot(float32[2, 4] param0+24, float32[4, 6] param1)
        for 12: t2 = add(@0, param3[2:0, 6:1]); t3 = relu(t2); t4 = mul(t3, t3); @256[12:0] add= t4; t7 = add(t3, t3); t8 = less(0, t3); t9 = select(t8, t7, 0); @0 = t9
        for 1: t2 = add(@64, @256); @64 = t2
        sync 1
        for 1: t3 = add(peer0.0, peer1.0); t4 = abs(t3); t5 = less(t4, inf); @256 = t5; @320 = t3
        bool[] @384 = check<"the loss is {}">(bool[] @256, float32[] @320)
        float32[4, 6] @256 = dot(float32[4, 2] param0+24[4:1, 2:4], float32[2, 6] @0) then t2 = add(@128, @256); @256 = t2
        sync 3
        for 12: t5 = mul(param2+12, 0.5); t6 = add(peer0.1+12, peer1.1+12); t7 = add(t5, t6); t8 = sub(param1+12, t7); param1+12 = t8; param2+12 = t7
    "#]].assert_eq(&executable.schedules()[1].to_string());
}

#[test]
fn turns_add_up_half_precision_without_losing_terms() {
    let (builder, ones) = (Builder::default(), Tensor::vector(&[1f32; 512]).cast(DType::BF16).unwrap());
    let graph = builder.finish(vec![builder.param(Type::of(&ones)).sum(&[0]).unwrap().output()]).unwrap();
    let sums = Path { batch: 512, turns: 512, ..Path::single() }.run(&graph, &[ones]).unwrap();
    assert_eq!(sums[0].cast(DType::F32).unwrap().values::<f32>().unwrap(), [512.0]);
}

/// Gradient descent on two layers of this width. With `centres`, the first one's mean over the batch is taken away.
fn two_layers(batch: usize, width: usize, centres: bool) -> Graph {
    let builder = Builder::default();
    let [x, first, second] = [batch, width, width].map(|rows| builder.param(floats(&[rows, width])));
    let hidden = x.dot(first).unwrap().tanh();
    let hidden = if centres { hidden - hidden.sum(&[0]).unwrap() / batch as f64 } else { hidden };
    let loss = hidden.dot(second).unwrap().square().reduce_all(BinaryOp::Add).unwrap();
    let slopes = gradients(&[(loss, loss.literal(1.0))], &[first, second]).unwrap();
    let updates = [(first - slopes[0].unwrap()).overwriting(1), (second - slopes[1].unwrap()).overwriting(2)];
    builder.finish(updates.into()).unwrap()
}

#[test]
fn turns_are_taken_only_where_they_save_memory_and_cost_no_speed() {
    let plan = |batch, width, centres| {
        let (graph, shard) = (two_layers(batch, width, centres), Shard::whole(batch));
        let turns = suited_turns(&graph, &[true, false, false], Shard { replicas: 2, ..shard }, 2);
        let executable = Path { batch, replicas: 2, threads: 2, turns, ..Path::single() }.compile(&graph).0;
        (turns, executable.schedules()[0].arena_bytes)
    };
    let [(few, small), (many, large)] = [1 << 14, 1 << 18].map(|batch| plan(batch, 64, false));
    assert!(few > 1 && many == 16 * few && large < small * 9 / 8, "{few} turns in {small}, {many} in {large}");
    assert_eq!(plan(1 << 10, 64, false).0, 1, "it is in the cache anyway");
    assert_eq!(plan(1 << 12, 1 << 11, false).0, 1, "every turn would read the large weights");
    assert_eq!(plan(1 << 18, 64, true).0, 1, "no example can go on before all have come this far");
}

#[test]
fn a_view_of_an_update_is_read_after_it_is_made_in_place() {
    let builder = Builder::default();
    let [x, total] = [(); 2].map(|()| builder.param(floats(&[4, 6])));
    let row = (total + x).slice(vec![(2..3).into(), (0..6).into()]).unwrap();
    let graph = builder.finish(vec![row.output(), (total + x).overwriting(1)]).unwrap();
    expect![[r#"
        sync 1
        for 24: t2 = add(param1, param0); param1 = t2
        copy 6: output0 = param1+12
    "#]]
    .assert_eq(&Path::single().compile(&graph).0.describe());
    let counting = Tensor::new([4, 6], &Vec::from_iter((0..24u8).map(f32::from))).unwrap();
    let params = [counting.clone(), counting];
    for replicas in [1, 2, 3] {
        let results = Path { batch: 4, replicas, threads: 2, ..Path::single() }.run(&graph, &params).unwrap();
        assert_eq!(results, graph.evaluate(&params).unwrap());
    }
}

#[test]
fn embedding_gradients_travel_as_rows() {
    let builder = Builder::default();
    let (ids, table) = (builder.param(Type::new(DType::I32, [8])), builder.param(floats(&[1000, 4])));
    let rows = table.gather(ids, Indexing::default()).unwrap();
    let updated = table.scatter(ids, -rows, Indexing::default(), Some(BinaryOp::Add)).unwrap();
    let (executable, gathers) = Path { batch: 8, replicas: 2, ..Path::single() }
        .compile(&builder.finish(vec![updated.overwriting(1)]).unwrap());
    assert_eq!(gathers, 0);
    assert!(executable.schedules().iter().all(|schedule| schedule.arena_bytes < 1000), "{}", executable.describe());
}

#[test]
fn a_primitive_without_a_rule_gathers() {
    let builder = Builder::default();
    let reversed = builder.param(floats(&[8, 4])).exp().reverse(0).unwrap();
    assert_eq!(
        Path { batch: 8, replicas: 2, ..Path::single() }.compile(&builder.finish(vec![reversed.output()]).unwrap()).1,
        1
    );
}

#[test]
fn a_failed_check_leaves_every_variable_as_it_was() {
    let graph = training_step();
    let filled = |ty: &Type| Tensor::new(&ty.shape, &vec![1f32; ty.count()]).unwrap();
    for (replicas, threads, turns) in [(1, 1, 1), (2, 2, 1), (3, 1, 1), (7, 2, 1), (1, 1, 4), (2, 2, 2)] {
        let mut params: Vec<_> = graph.params.iter().map(filled).collect();
        params[0].values_mut::<f32>().unwrap()[31] = f32::NAN;
        let executable = Path { batch: 8, replicas, threads, turns, ..Path::single() }.compile(&graph).0;
        let error = executable.run(&mut params, &mut Vec::new(), &mut Workspace::default(), &mut Threads::new(threads));
        assert_eq!(error.unwrap_err().message(), "the loss is NaN");
        assert_eq!(params[1..], graph.params[1..].iter().map(filled).collect::<Vec<_>>());
    }
}
