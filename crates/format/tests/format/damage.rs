//! Damaged files give errors that name them.

use std::fs;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_format::ModelFile;

use crate::{MODELS, assert_fails, fixture, open, scratch_copy};

const FILES: [&str; 3] = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];

fn open_with(model: &Path, file: &str, bytes: &[u8]) -> ringstep_tensor::Result<ModelFile> {
    fs::write(model.join(file), bytes).unwrap();
    ModelFile::open(model)
}

#[test]
fn a_missing_or_truncated_file_is_named() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for file in FILES {
        let (_scratch, model) = scratch_copy("keras_export");
        let clean = fs::read(model.join(file)).unwrap();
        for length in (0..20).map(|_| random.random_range(0..clean.len())).chain([0, 2, clean.len() - 1]) {
            assert_fails(open_with(&model, file, &clean[..length]), &[file]);
        }
        fs::remove_file(model.join(file)).unwrap();
        assert_fails(ModelFile::open(&model), &[file]);
    }
}

#[test]
fn a_changed_checkpoint_byte_is_never_read_as_a_value() {
    let (mut random, original) = (ChaCha8Rng::seed_from_u64(2), open("keras_export"));
    for file in &FILES[1..] {
        let (_scratch, model) = scratch_copy("keras_export");
        let clean = fs::read(model.join(file)).unwrap();
        for _ in 0..60 {
            let mut bytes = clean.clone();
            bytes[random.random_range(0..clean.len())] ^= random.random_range(1..=255);
            match open_with(&model, file, &bytes) {
                // The index has padding, and an empty block that nothing reads.
                Ok(opened) => assert_eq!(opened.checkpoint(), original.checkpoint()),
                failure => assert_fails(failure, &[file, "corrupt"]),
            }
        }
    }
}

#[test]
fn a_mutated_graph_opens_or_is_named() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for name in MODELS {
        let (_scratch, model) = scratch_copy(name);
        let clean = fs::read(model.join(FILES[0])).unwrap();
        for _ in 0..40 {
            let mut bytes = clean.clone();
            (0..3).for_each(|_| bytes[random.random_range(0..clean.len())] ^= 1 << random.random_range(0..8));
            if let failure @ Err(_) = open_with(&model, FILES[0], &bytes) {
                assert_fails(failure, &[FILES[0]]);
            }
        }
    }
}

#[test]
fn the_checkpoint_of_another_model_is_refused() {
    for (name, other) in [("keras_export", "doubled_weights"), ("graph_mode", "keras_export")] {
        let (_scratch, model) = scratch_copy(name);
        for file in &FILES[1..] {
            fs::copy(fixture(other).join(file), model.join(file)).unwrap();
        }
        assert_fails(ModelFile::open(&model), &["does not match its checkpoint"]);
    }
}
