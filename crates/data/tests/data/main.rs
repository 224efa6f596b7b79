//! Reading and writing files through the public API. NumPy wrote the fixtures; see `fixtures/record.py`.

mod arrays;
mod outputs;
mod tables;

use std::fs;

use ringstep_data::Data;
use ringstep_tensor::{Result, Tensor};

fn read_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Data> {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join(name), bytes).unwrap();
    ringstep_data::read(&scratch.path().join(name))
}

fn strings(items: &[&str]) -> Tensor {
    Tensor::from_strings([items.len()], items.iter().map(|&item| item.into()).collect()).unwrap()
}

/// The message of something that must fail.
#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

/// Asserts that something fails with a message that holds a phrase.
macro_rules! assert_says {
    ($result:expr, $phrase:expr) => {{
        let message = crate::failure($result);
        assert!(message.contains($phrase), "expected {:?} in {message:?}", $phrase);
    }};
}
use assert_says;
