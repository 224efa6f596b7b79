//! Checkpoints and constants.

use ringstep_format::Checkpoint;
use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{TensorProto, TensorShapeProto};
use ringstep_tensor::{DType, PartialShape, Shape};

use crate::{assert_fails, expected, fixture, open, recorded_tensor};

#[test]
fn every_dtype_and_slicing_reads_as_tensorflow_wrote_it() {
    let checkpoint = Checkpoint::read(&fixture("checkpoint/all")).unwrap();
    let expected = expected("checkpoint");
    for (key, record) in expected.as_object().unwrap() {
        assert_eq!(checkpoint.get(key).unwrap(), &recorded_tensor(record), "{key}");
    }
    assert_eq!(checkpoint.keys().count(), expected.as_object().unwrap().len() + 2);
    assert_fails(checkpoint.get("quantized"), &["`quantized`", "not supported"]);
}

#[test]
fn a_written_checkpoint_keeps_even_values_that_tensors_cannot_hold() {
    let (checkpoint, scratch) = (Checkpoint::read(&fixture("checkpoint/all")).unwrap(), tempfile::tempdir().unwrap());
    checkpoint.write(&scratch.path().join("copy")).unwrap();
    assert_eq!(Checkpoint::read(&scratch.path().join("copy")).unwrap(), checkpoint);
}

#[test]
fn constants_decode_as_in_tensorflow_and_encode_back() {
    let (model, expected) = (open("constants/graph.pb"), expected("constants"));
    assert_eq!(model.graph().node.len(), expected.as_object().unwrap().len());
    for node in &model.graph().node {
        let Some(Value::Tensor(proto)) = node.attr_value("value") else { panic!("{} is a constant", node.name) };
        let tensor = proto.to_tensor().unwrap();
        assert_eq!(tensor, recorded_tensor(&expected[&node.name]), "{}", node.name);
        assert_eq!(TensorProto::from_tensor(&tensor).to_tensor().unwrap(), tensor);
    }
}

#[test]
fn a_constant_that_lies_about_its_size_is_refused() {
    let constant = |dtype: DType, size: usize| TensorProto {
        dtype: dtype as i32,
        tensor_shape: Some(TensorShapeProto::from_partial(&PartialShape::from(&Shape::from([size])))),
        string_val: vec![b"text".to_vec()],
        ..TensorProto::default()
    };
    assert_fails(constant(DType::String, 1 << 35).to_tensor(), &["beyond the limit"]);
    assert_fails(constant(DType::F32, 1 << 50).to_tensor(), &["beyond the limit"]);
    let packed = TensorProto { tensor_content: vec![1, 2].into(), ..constant(DType::String, 1 << 35) };
    assert_fails(packed.to_tensor(), &["cut short"]);
}
