//! The nodes that the rewrite adds, moves and leaves.

use expect_test::expect;
use ringstep::Code::*;
use ringstep::proto::{GraphDef, Message};
use ringstep::{Attr, Attrs, DType, GraphBuilder, Session, Tensor};

use crate::{placeholder, replicated, request, run};

fn show(attr: &Attr) -> String {
    match attr {
        Attr::Int(value) => value.to_string(),
        Attr::String(text) => String::from_utf8_lossy(text).into(),
        Attr::Type(dtype) => dtype.to_string(),
        Attr::Shape(shape) => shape.to_string(),
        Attr::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(show)).join(" ")),
        _ => "_".into(),
    }
}

/// One line for each node, with `~` for the prefix and `C` for membership of the cluster.
fn listing(session: &Session, with_attrs: bool) -> String {
    let line = |node: &ringstep::proto::NodeDef| {
        let attrs = Attrs::from_proto(&node.attr, &Attrs::default()).unwrap();
        let shown = attrs.iter().filter(|(name, _)| with_attrs || name.starts_with('_'));
        let attrs: String = shown.map(|(name, value)| format!(" {name}={}", show(value))).collect();
        format!("{} = {}({}){attrs} {}", node.name, node.op, node.input.join(", "), node.device).trim_end().to_owned()
            + "\n"
    };
    session
        .graph()
        .node
        .iter()
        .map(line)
        .collect::<String>()
        .replace("TPUReplicate/", "~")
        .replace("_tpu_replicate=~cluster", "C")
}

fn sum() -> GraphBuilder {
    placeholder(placeholder(GraphBuilder::new(), "a", &[2]), "b", &[]).node("s", "Add", &["a", "b"])
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values)
}

#[test]
fn a_sum_without_infeed() {
    let (session, names) = replicated(sum(), request(&["a", "b"], &["s"], 1, false));
    expect![[r#"
        a = Placeholder() dtype=float32 shape=[2]
        b = Placeholder() dtype=float32 shape=[]
        ~TPUReplicateMetadata = TPUReplicateMetadata() C num_replicas=1
        ~input0 = TPUReplicatedInput(a) N=1 T=float32
        ~replicated_input_0 = Identity(~input0, ^~TPUReplicateMetadata) T=float32 C
        ~input1 = TPUReplicatedInput(b) N=1 T=float32
        ~replicated_input_1 = Identity(~input1, ^~TPUReplicateMetadata) T=float32 C
        ~Identity = Identity(~s) T=float32 C /device:TPU_REPLICATED_CORE:0
        ~output0 = TPUReplicatedOutput(~Identity) T=float32 num_replicas=1
        ~output_0_shard_0 = Identity(~output0) T=float32
        ConfigureDistributedTPU = ConfigureDistributedTPU() /device:TPU_SYSTEM:0
        ShutdownDistributedTPU = ShutdownDistributedTPU() /device:TPU_SYSTEM:0
        ~s = Add(~replicated_input_0, ~replicated_input_1) T=float32 C
    "#]]
    .assert_eq(&listing(&session, true));
    assert!(names.enqueues.is_empty());
    assert_eq!(run(&session, &names, &[vec![floats(&[1.0, 2.0]), 3f32.into()]]), Ok(vec![vec![floats(&[4.0, 5.0])]]));
    assert_eq!(session.step().fetch("s").run().unwrap_err().code(), NotFound);
    session.step().target(&names.shutdown).run().unwrap();
}

#[test]
fn a_sum_with_infeed_is_fetched_in_the_same_step_or_a_later_one() {
    let (session, names) = replicated(sum(), request(&["a", "b"], &["s"], 1, true));
    expect![[r#"
        a = Placeholder() dtype=float32 shape=[2]
        b = Placeholder() dtype=float32 shape=[]
        ~TPUReplicateMetadata = TPUReplicateMetadata() C num_replicas=1
        InfeedEnqueueTuple = InfeedEnqueueTuple(a, b) device_ordinal=0 dtypes=[float32 float32] shapes=[[2] []] /device:CPU:0
        ~InfeedDequeueTuple = InfeedDequeueTuple(^~TPUReplicateMetadata) C dtypes=[float32 float32] shapes=[[2] []]
        ~Identity = Identity(~s) T=float32 C /device:TPU_REPLICATED_CORE:0
        ~output0 = TPUReplicatedOutput(~Identity) T=float32 num_replicas=1
        ~output_0_shard_0 = Identity(~output0) T=float32
        ConfigureDistributedTPU = ConfigureDistributedTPU() /device:TPU_SYSTEM:0
        ShutdownDistributedTPU = ShutdownDistributedTPU() /device:TPU_SYSTEM:0
        ~s = Add(~InfeedDequeueTuple, ~InfeedDequeueTuple:1) T=float32 C
    "#]].assert_eq(&listing(&session, true));
    assert_eq!(run(&session, &names, &[vec![floats(&[1.0, 2.0]), 3f32.into()]]), Ok(vec![vec![floats(&[4.0, 5.0])]]));
    for b in [1f32, 2.0] {
        session.step().feed("a", floats(&[0.0, 1.0])).feed("b", b).target(&names.enqueues[0]).run().unwrap();
    }
    for expected in [[1.0, 2.0], [2.0, 3.0]] {
        assert_eq!(session.step().fetch(&names.outputs[0][0]).run(), Ok(vec![floats(&expected)]));
    }
}

#[test]
fn without_inputs_there_is_no_infeed() {
    let (session, names) = replicated(GraphBuilder::new().constant("c", 7).on("/cpu:0"), request(&[], &["c"], 1, true));
    expect![[r#"
        ~TPUReplicateMetadata = TPUReplicateMetadata() C
        ~Identity = Identity(~c) C /cpu:0
        ~output0 = TPUReplicatedOutput(~Identity)
        ~output_0_shard_0 = Identity(~output0)
        ConfigureDistributedTPU = ConfigureDistributedTPU() /device:TPU_SYSTEM:0
        ShutdownDistributedTPU = ShutdownDistributedTPU() /device:TPU_SYSTEM:0
        ~c = Const(^~TPUReplicateMetadata) C /cpu:0
    "#]]
    .assert_eq(&listing(&session, false));
    assert_eq!((run(&session, &names, &[]), names.enqueues), (Ok(vec![vec![7.into()]]), vec![]));
}

#[test]
fn an_output_may_be_an_input_or_be_listed_twice() {
    for infeed in [false, true] {
        let (session, names) = replicated(sum(), request(&["a", "b"], &["a", "b", "b:0"], 1, infeed));
        let [a, b] = [floats(&[1.0, 2.0]), 3f32.into()];
        assert_eq!(run(&session, &names, &[vec![a.clone(), b.clone()]]), Ok(vec![vec![a, b.clone(), b]]));
        assert_eq!(listing(&session, false).contains("~Identity_1 = Identity(~InfeedDequeueTuple:1)"), infeed);
    }
}

/// Ports, control edges, colocation, clashing names, a variable with its initialiser, and a node that is not needed.
fn awkward() -> GraphBuilder {
    (placeholder(GraphBuilder::new(), "x", &[3]).node("negated", "Neg", &["x"]))
        .node("parts", "Unpack", &["negated"])
        .attr("num", 3)
        .node("w", "VariableV2", &[])
        .attr("dtype", DType::F32)
        .attr("shape", [])
        .constant("input0", 10f32)
        .node("init", "Assign", &["w", "input0"])
        .node("pause", "NoOp", &[])
        .node("Identity", "Sub", &["parts:0", "parts:1", "^pause", "^parts"])
        .node("output0", "Mul", &["Identity", "w"])
        .attr("_class", vec!["loc:@Identity", "loc:@w"])
        .node("total", "Add", &["output0", "input0"])
        .node("ShutdownDistributedTPU", "Neg", &["x"])
        .attr("_class", vec!["loc:@total"])
}

#[test]
fn only_what_the_outputs_need_moves_and_nothing_dangles() {
    for infeed in [false, true] {
        let (session, names) = replicated(awkward(), request(&["parts:1", "parts"], &["total", "parts:2"], 1, infeed));
        if !infeed {
            expect![[r#"
                x = Placeholder()
                negated = Neg(x)
                parts = Unpack(negated)
                w = VariableV2()
                input0 = Const()
                init = Assign(w, input0)
                ShutdownDistributedTPU = Neg(x) _class=[]
                ~TPUReplicateMetadata = TPUReplicateMetadata() C
                ~input0 = TPUReplicatedInput(parts:1)
                ~replicated_input_0 = Identity(~input0, ^~TPUReplicateMetadata) C
                ~input1 = TPUReplicatedInput(parts)
                ~replicated_input_1 = Identity(~input1, ^~TPUReplicateMetadata) C
                ~Identity = Identity(~total) C /device:TPU_REPLICATED_CORE:0
                ~output0 = TPUReplicatedOutput(~Identity)
                ~output_0_shard_0 = Identity(~output0)
                ~Identity_1 = Identity(~parts:2) C /device:TPU_REPLICATED_CORE:0
                ~output1 = TPUReplicatedOutput(~Identity_1)
                ~output_1_shard_0 = Identity(~output1)
                ConfigureDistributedTPU = ConfigureDistributedTPU() /device:TPU_SYSTEM:0
                ShutdownDistributedTPU_1 = ShutdownDistributedTPU() /device:TPU_SYSTEM:0
                ~negated = Neg(x) C
                ~parts = Unpack(~negated) C
                ~input0_1 = Const(^~TPUReplicateMetadata) C
                ~pause = NoOp(^~TPUReplicateMetadata) C
                ~Identity_2 = Sub(~replicated_input_1, ~replicated_input_0, ^~pause, ^~replicated_input_0) C
                ~output0_1 = Mul(~Identity_2, w) _class=[loc:@~Identity_2 loc:@w] C
                ~total = Add(~output0_1, ~input0_1) C
            "#]]
            .assert_eq(&listing(&session, false));
        }
        session.step().target("init").run().unwrap();
        let step = names.enqueues.iter().fold(session.step(), |step, name| step.target(name));
        let step = step.feed("x", floats(&[1.0, 3.0, 5.0])).fetch(&names.outputs[0][0]).fetch(&names.outputs[0][1]);
        assert_eq!(step.run().unwrap(), [30f32, -5.0].map(Tensor::from));
    }
}

#[test]
fn a_refused_rewrite_changes_nothing() {
    let graph = placeholder(sum(), "rows", &[-1, 2]).node("odd", "NoSuchOp", &[]);
    let session = Session::of_graph(graph.graph()).unwrap();
    let before = session.graph();
    for (wrong, code) in [
        (request(&["a", "a:0"], &["s"], 1, false), InvalidArgument),
        (request(&["rows"], &["rows"], 1, true), InvalidArgument),
        (request(&["a:1"], &["s"], 1, false), InvalidArgument),
        (request(&["a"], &["odd"], 1, false), InvalidArgument),
        (request(&["a"], &["s"], 0, false), InvalidArgument),
        (request(&["a"], &["s"], 1 << 40, false), InvalidArgument),
        (request(&["a"], &["absent"], 1, false), NotFound),
        (request(&["absent"], &["s"], 1, true), NotFound),
    ] {
        assert_eq!(session.replicate(&wrong).unwrap_err().code(), code, "{wrong:?}");
        assert_eq!(session.graph(), before);
    }
    let fine = request(&["rows"], &["rows"], 2, false);
    session.replicate(&fine).unwrap();
    assert_eq!(session.replicate(&fine).unwrap_err().code(), FailedPrecondition);
}

/// `tests/test_replicate.py` has TensorFlow import these files. `UPDATE_EXPECT=1` rewrites them.
#[test]
fn the_stored_rewrites_are_current() {
    for (name, infeed) in [("edges", false), ("infeed", true)] {
        let (session, _) = replicated(awkward(), request(&["parts:1", "parts"], &["total", "parts:2"], 3, infeed));
        let path = format!("{}/tests/replicate/fixtures/{name}.pb", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_EXPECT").is_some() {
            std::fs::write(&path, session.graph().encode_to_vec()).unwrap();
        }
        assert_eq!(GraphDef::decode(&std::fs::read(path).unwrap()[..]), Ok(session.graph()));
    }
}
