//! Checks against files that TensorFlow wrote, and what it said they hold; see `fixtures/record.py`.

mod checkpoints;
mod damage;
mod models;
mod saving;

use std::fs;
use std::path::{Path, PathBuf};

use ringstep_format::ModelFile;
use ringstep_tensor::{DType, Result, Tensor};
use serde_json::Value;
use tempfile::TempDir;

const MODELS: [&str; 5] = ["keras_export", "keras_in_module", "doubled_weights", "legacy_keras", "graph_mode"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn open(name: &str) -> ModelFile {
    ModelFile::open(&fixture(name)).unwrap()
}

fn expected(name: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(fixture("expected.json")).unwrap()).unwrap()[name].take()
}

fn recorded_tensor(record: &Value) -> Tensor {
    let unhex = |text: &Value| -> Vec<u8> {
        let text = text.as_str().unwrap();
        (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
    };
    let shape: Vec<usize> = serde_json::from_value(record["shape"].clone()).unwrap();
    match DType::from_name(record["dtype"].as_str().unwrap()).unwrap() {
        DType::String => Tensor::from_strings(
            shape,
            record["contents"].as_array().unwrap().iter().map(|text| unhex(text).into()).collect(),
        ),
        dtype => Tensor::from_bytes(dtype, shape, &unhex(&record["contents"])),
    }
    .unwrap()
}

/// A scratch folder, and within it `model`, a copy of a fixture.
fn scratch_copy(name: &str) -> (TempDir, PathBuf) {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir(to).unwrap();
        for child in from.read_dir().unwrap().flatten() {
            let (from, to) = (child.path(), to.join(child.file_name()));
            if from.is_dir() {
                copy(&from, &to);
            } else {
                fs::copy(from, to).unwrap();
            }
        }
    }
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("model");
    copy(&fixture(name), &model);
    (scratch, model)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, phrases: &[&str]) {
    let error = result.err().expect("it should fail");
    assert!(phrases.iter().all(|phrase| error.message().contains(phrase)), "expected {phrases:?} in: {error}");
}
