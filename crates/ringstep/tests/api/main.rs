//! The public API, on the digits example and on small graphs that the tests build.

mod binding;
mod checkpoints;
mod classes;
mod frozen;
mod streaming;
mod training;

use std::path::{Path, PathBuf};

use ringstep::{Dataset, LoadOptions, Loss, Model, Objective, Result, Tensor, TrainOptions};

fn digits(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/digits").join(name)
}

fn model_on(threads: usize) -> Model {
    let mut options = LoadOptions::default();
    (options.threads, options.replicas) = (Some(threads), Some(1));
    Model::load_with(digits("model"), &options).unwrap()
}

fn model() -> Model {
    model_on(1)
}

fn objective() -> Objective {
    Objective::new("digit", Loss::SparseCategoricalCrossentropy)
}

fn by_label() -> TrainOptions {
    TrainOptions::by_label(objective())
}

/// The header and the first rows of the test table, as cells.
fn cells(rows: usize) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(digits("test.csv")).unwrap();
    text.lines().take(1 + rows).map(|line| line.split(',').map(String::from).collect()).collect()
}

fn table(cells: &[Vec<String>]) -> Dataset {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, Vec::from_iter(cells.iter().map(|row| row.join(","))).join("\n")).unwrap();
    Dataset::read(&file).unwrap()
}

/// The pixels and digits of the first rows of the test table.
fn arrays(rows: usize) -> (Tensor, Tensor) {
    let cells = cells(rows);
    let pixels: Vec<f32> = cells[1..].iter().flat_map(|row| &row[..64]).map(|cell| cell.parse().unwrap()).collect();
    let labels: Vec<i32> = cells[1..].iter().map(|row| row[64].parse().unwrap()).collect();
    (Tensor::new([rows, 64], &pixels).unwrap(), Tensor::vector(&labels))
}

fn dataset((pixels, labels): (Tensor, Tensor)) -> Dataset {
    Dataset::from_arrays([("pixels", pixels), ("digit", labels)])
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, naming: &[&str]) {
    let Err(error) = result else { panic!("no error that names {naming:?}") };
    assert!(naming.iter().all(|part| error.message().contains(part)), "not all of {naming:?} are in: {error}");
}

#[track_caller]
fn assert_close(ours: f64, expected: f64) {
    assert!((ours - expected).abs() <= 1e-5 * expected.abs().max(1.0), "{ours} is not {expected}");
}
