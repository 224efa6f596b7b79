//! What opening a model finds.

use std::fs;

use ringstep_format::ModelFile;
use ringstep_tensor::DType;

use crate::{MODELS, assert_fails, expected, fixture, open, recorded_tensor};

#[test]
fn variables_have_the_names_values_and_flags_that_tensorflow_reports() {
    for name in MODELS {
        let model = open(name);
        for record in expected(name).as_array().unwrap() {
            let found: Vec<_> = model.variables().iter().filter(|variable| variable.name == record["name"]).collect();
            let [variable] = found[..] else { panic!("{name} has {} of {}", found.len(), record["name"]) };
            assert_eq!(variable.value, recorded_tensor(&record["value"]), "{name}: {}", variable.name);
            assert_eq!(variable.trainable, record["trainable"], "{name}: {}", variable.name);
        }
    }
}

#[test]
fn each_variable_node_belongs_to_exactly_one_variable() {
    for name in MODELS {
        let model = open(name);
        for node in model.graph().node.iter().filter(|node| ["VarHandleOp", "VariableV2"].contains(&&*node.op)) {
            let owners = model.variables().iter().filter(|variable| variable.nodes.contains(&node.name));
            assert_eq!(owners.count(), 1, "{name}: {}", node.name);
        }
    }
    let model = open("keras_in_module");
    assert!(model.variables().iter().all(|variable| variable.nodes.len() == 2 && variable.nodes[0] == variable.name));
}

#[test]
fn signatures_describe_inputs_and_outputs() {
    let model = open("keras_export/saved_model.pb");
    assert_eq!(Vec::from_iter(model.signatures().keys()), ["serve", "serving_default"]);
    let [input] = &model.signatures()["serve"].inputs[..] else { panic!("there is one input") };
    assert_eq!((&*input.name, &*input.tensor, input.dtype), ("x", "serve_x:0", DType::F32));
    assert_eq!(input.shape.to_string(), "[?, 3]");
    assert_eq!(model.signatures()["serve"].outputs[0].shape.to_string(), "[?, 1]");
    assert_eq!((model.init_op(), model.training_trace().unwrap()), (Some("NoOp"), None));
}

#[test]
fn a_graph_mode_file_gives_its_serving_graph_init_op_and_assets() {
    let model = open("graph_mode");
    assert_eq!(model.signatures()["predict"].outputs[0].tensor, "y:0");
    assert_eq!(model.init_op(), Some("init_1"));
    let [asset] = model.assets() else { panic!("there is one asset") };
    assert_eq!((&*asset.tensor, &*fs::read_to_string(&asset.path).unwrap()), ("words:0", "one\ntwo\n"));
}

#[test]
fn legacy_keras_gives_the_trace_with_dropout_and_its_penalties() {
    let model = open("legacy_keras");
    let trace = model.training_trace().unwrap().unwrap();
    assert_eq!(Vec::from_iter(trace.inputs.iter().map(|input| &input.name)), ["zeta", "alpha"]);
    assert_eq!(trace.captures[2..], ["hidden/kernel", "hidden/bias", "frozen/kernel", "frozen/bias"]);
    let op = |name: &String| &model.graph().node.iter().find(|node| node.name == *name).unwrap().op;
    assert_eq!(Vec::from_iter(trace.captures[..2].iter().map(op)), ["Const", "Const"]);
    assert_eq!((trace.outputs, trace.penalties.len(), &trace.penalties[0].1[..]), (1, 1, &trace.captures[2..3]));

    let functions = &model.graph().library.as_ref().unwrap().function;
    let body = functions.iter().find(|function| function.signature.as_ref().unwrap().name == trace.function).unwrap();
    // Dropout is a stateful call only while training.
    assert!(body.node_def.iter().any(|node| node.name.starts_with("dropout") && node.op == "StatefulPartitionedCall"));
    assert_eq!(body.signature.as_ref().unwrap().output_arg.len(), 2);
}

#[test]
fn other_kinds_of_file_are_named() {
    let scratch = tempfile::tempdir().unwrap();
    for (name, bytes, phrase) in [
        ("a.keras", &b"PK\x03\x04"[..], "Keras model file"),
        ("a.h5", b"\x89HDF\r\n", "HDF5"),
        ("a.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("a.pbtxt", b"node {\n  name: \"x\"\n}\n", "no TensorFlow graph"),
        ("a.csv", b"x,y\n1,2\n", "is text"),
        ("pointer.pb", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("empty.pb", b"", "empty"),
    ] {
        fs::write(scratch.path().join(name), bytes).unwrap();
        assert_fails(ModelFile::open(&scratch.path().join(name)), &[name, phrase]);
    }
    assert_fails(ModelFile::open(scratch.path()), &["has no saved_model.pb"]);
    assert_fails(ModelFile::open(&fixture("")), &["did you mean"]);
    assert_fails(ModelFile::open(&scratch.path().join("absent")), &["absent", "No such file"]);
}
