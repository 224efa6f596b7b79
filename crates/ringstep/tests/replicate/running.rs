//! What replicas do together: exchanges, queues, variables, failures and shutdown.

use std::time::Duration;

use ringstep::Code::*;
use ringstep::proto::{Message, TopologyProto};
use ringstep::{DType, GraphBuilder, Result, Session, Tensor};

use crate::{placeholder, replicated, request, run};

/// Runs `y`, a node of an op on `x` and a table, with one `x` for each replica.
fn exchange(op: &str, table: Tensor, attrs: &[(&str, i64)], inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let graph = GraphBuilder::new().node("x", "Placeholder", &[]).attr("dtype", inputs[0].dtype());
    let graph = graph.constant("table", table).node("y", op, &["x", "table"]);
    let graph = attrs.iter().fold(graph, |graph, &(name, value)| graph.attr(name, value));
    let (session, names) = replicated(graph, request(&["x"], &["y"], inputs.len(), false));
    Ok(run(&session, &names, &Vec::from_iter(inputs.into_iter().map(|input| vec![input])))?.concat())
}

fn table<const COLUMNS: usize>(rows: &[[i32; COLUMNS]]) -> Tensor {
    Tensor::new([rows.len(), COLUMNS], rows.as_flattened()).unwrap()
}

fn scalars(dtype: DType, values: impl IntoIterator<Item = i32>) -> Vec<Tensor> {
    values.into_iter().map(|value| Tensor::scalar(value).cast(dtype).unwrap()).collect()
}

#[test]
fn each_replica_gets_the_sum_of_its_row() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32, DType::U32] {
        let sums = exchange("CrossReplicaSum", table(&[[0, 2, 4, 6], [1, 3, 5, 7]]), &[], scalars(dtype, 0..8));
        assert_eq!(sums, Ok(scalars(dtype, [12, 16].repeat(4))));
    }
    let large = exchange("CrossReplicaSum", table(&[[1, 0]]), &[], vec![(1u32 << 31).into(), 5u32.into()]);
    assert_eq!(large, Ok(vec![((1u32 << 31) + 5).into(); 2]));
    for wrong in [table(&[[0, 0]]), table(&[[0, -1]]), table(&[[0, 1, 2]]), table(&[[0]]), Tensor::vector(&[0, 1])] {
        assert_eq!(
            exchange("CrossReplicaSum", wrong, &[], scalars(DType::F32, 0..2)).unwrap_err().code(),
            InvalidArgument
        );
    }
    let uneven = vec![Tensor::vector(&[1]), Tensor::vector(&[1, 2])];
    assert_eq!(exchange("CrossReplicaSum", table(&[[0, 1]]), &[], uneven).unwrap_err().code(), InvalidArgument);
}

#[test]
fn all_to_all_splits_along_one_axis_and_joins_along_another_in_member_order() {
    let inputs = || vec![table(&[[1, 2], [3, 4]]), table(&[[5, 6], [7, 8]])];
    let all_to_all = |members, split, concat, count| {
        let attrs = [("split_dimension", split), ("concat_dimension", concat), ("split_count", count)];
        exchange("AllToAll", table(&[members]), &attrs, inputs())
    };
    assert_eq!(all_to_all([0, 1], 1, 0, 2), Ok(vec![table(&[[1], [3], [5], [7]]), table(&[[2], [4], [6], [8]])]));
    assert_eq!(all_to_all([0, 1], 0, 1, 2), Ok(vec![table(&[[1, 2, 5, 6]]), table(&[[3, 4, 7, 8]])]));
    assert_eq!(all_to_all([1, 0], 1, 1, 2), Ok(vec![table(&[[6, 2], [8, 4]]), table(&[[5, 1], [7, 3]])]));
    for wrong in [all_to_all([0, 1], 2, 0, 2), all_to_all([0, 1], 0, -1, 2), all_to_all([0, 1], 0, 0, 1)] {
        assert_eq!(wrong.unwrap_err().code(), InvalidArgument);
    }
}

#[test]
fn a_replica_that_is_no_target_of_a_permutation_gets_zeros() {
    let permute = |pairs| exchange("CollectivePermute", pairs, &[], scalars(DType::F32, 1..4));
    assert_eq!(permute(table(&[[0, 1], [1, 2]])), Ok(scalars(DType::F32, 0..3)));
    for wrong in [table(&[[0, 3]]), table(&[[0, 1], [2, 1]]), table(&[[0]])] {
        assert_eq!(permute(wrong).unwrap_err().code(), InvalidArgument);
    }
}

#[test]
fn the_ops_of_replicas_are_refused_elsewhere() {
    let session = Session::of_graph(GraphBuilder::new().node("id", "XlaReplicaId", &[]).graph()).unwrap();
    assert_eq!(session.step().fetch("id").run().unwrap_err().code(), FailedPrecondition);
    let names = session.replicate(&request(&[], &["id"], 3, false)).unwrap();
    assert_eq!(run(&session, &names, &[]).unwrap().concat(), scalars(DType::I32, 0..3));
    assert_eq!(session.step().fetch("TPUReplicate/id").run().unwrap_err().code(), InvalidArgument);
}

/// Checks that `x` is finite, adds its sum over the replicas to `w`, and reports the new `w` plus `x` by outfeed.
fn accumulator() -> GraphBuilder {
    (placeholder(GraphBuilder::new(), "x", &[]).node("finite", "CheckNumerics", &["x"]).attr("message", "bad x"))
        .constant("zero", 0f32)
        .node("w", "VariableV2", &[])
        .attr("dtype", DType::F32)
        .attr("shape", [])
        .node("init", "Assign", &["w", "zero"])
        .constant("all", table(&[[0, 1, 2]]))
        .node("sum", "CrossReplicaSum", &["finite", "all"])
        .node("add", "AssignAdd", &["w", "sum"])
        .node("y", "Add", &["add", "x"])
        .node("report", "OutfeedEnqueue", &["y"])
        .node("z", "Identity", &["y", "^report"])
}

fn each_with(values: [f32; 3]) -> Vec<Vec<Tensor>> {
    values.map(|value| vec![value.into()]).into()
}

#[test]
fn an_update_that_every_replica_makes_counts_once_and_each_ordinal_has_its_queues() {
    let (session, names) = replicated(accumulator(), request(&["x"], &["z"], 3, true));
    let more = GraphBuilder::new().node("ordinal", "Placeholder", &[]).attr("dtype", DType::I32);
    session
        .extend(more.node("next", "OutfeedDequeueV2", &["ordinal"]).attr("dtype", DType::F32).attr("shape", []).graph())
        .unwrap();
    session.step().target("init").run().unwrap();
    assert_eq!(run(&session, &names, &each_with([1.0, 2.0, 3.0])), Ok(each_with([7.0, 8.0, 9.0])));
    // Replicas that are not fed take the first one's input.
    assert_eq!(run(&session, &names, &[vec![1f32.into()]]), Ok(each_with([10.0; 3])));
    assert_eq!(session.step().fetch("w").run(), Ok(vec![9f32.into()]));
    let next = |ordinal: i32| session.step().feed("ordinal", ordinal).fetch("next").run().map_err(|error| error.code());
    assert_eq!([2, 0, 2].map(next), [9f32, 7.0, 10.0].map(|value| Ok(vec![value.into()])));
    assert_eq!([3, -1].map(next), [Err(InvalidArgument), Err(InvalidArgument)]);
}

#[test]
fn a_failing_replica_cancels_the_others_and_is_named() {
    let (session, names) = replicated(accumulator(), request(&["x"], &["z"], 3, false));
    session.step().target("init").run().unwrap();
    for replica in [0, 1, 2].repeat(10) {
        let inputs = std::array::from_fn(|index| if index == replica { f32::NAN } else { 1.0 });
        let error = run(&session, &names, &each_with(inputs)).unwrap_err();
        let is_named = error.message().contains(&format!("replica {replica}: ")) && error.message().contains("bad x");
        assert!(error.code() == InvalidArgument && is_named, "{error:?}");
    }
    assert_eq!(run(&session, &names, &each_with([1.0; 3])), Ok(each_with([4.0; 3])));
}

#[test]
fn shutdown_wakes_the_replicas_that_wait_for_infeed() {
    let graph = placeholder(GraphBuilder::new(), "x", &[]).node("y", "Neg", &["x"]);
    let (session, names) = replicated(graph, request(&["x"], &["y"], 3, true));
    std::thread::scope(|threads| {
        let waiter = threads.spawn(|| session.step().fetch(&names.outputs[0][0]).run());
        while !waiter.is_finished() {
            std::thread::sleep(Duration::from_millis(10));
            session.step().target(&names.shutdown).run().unwrap();
        }
        assert_eq!(waiter.join().unwrap().unwrap_err().code(), Cancelled);
    });
    let topology = session.step().fetch(&names.configure).run().unwrap();
    let topology = TopologyProto::decode(&topology[0].strings().unwrap()[0][..]).unwrap();
    assert_eq!((topology.mesh_shape, topology.num_tpu_devices_per_task), (vec![3, 1, 1, 1], 3));
    assert_eq!(run(&session, &names, &each_with([1.0, 2.0, 3.0])), Ok(each_with([-1.0, -2.0, -3.0])));
}

#[test]
fn the_system_device_may_be_spelt_without_a_slash() {
    let graph = GraphBuilder::new().node("configure", "ConfigureDistributedTPU", &[]).on("TPU_SYSTEM");
    assert_eq!(Session::of_graph(graph.graph()).unwrap().step().target("configure").run(), Ok(Vec::new()));
}
