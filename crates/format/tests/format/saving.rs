//! Writing a model back.

use std::fs;
use std::path::Path;

use ringstep_format::ModelFile;
use ringstep_tensor::{DType, Tensor};

use crate::{MODELS, assert_fails, open, scratch_copy};

fn values(model: &ModelFile) -> Vec<Tensor> {
    model.variables().iter().map(|variable| variable.value.clone()).collect()
}

fn shifted(model: &ModelFile) -> Vec<Tensor> {
    let mut values = values(model);
    for value in values.iter_mut().filter(|value| value.dtype() == DType::F32) {
        value.values_mut::<f32>().unwrap().iter_mut().for_each(|element| *element += 1.0);
    }
    values
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|child| child.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_saved_model_has_the_new_values_and_all_else_even_if_its_source_is_gone() {
    for name in MODELS {
        let (scratch, source) = scratch_copy(name);
        let (model, mut kept) = (ModelFile::open(&source).unwrap(), names_in(&source));
        fs::remove_dir_all(source).unwrap();
        let target = scratch.path().join("runs/1");
        model.check_target(&target, false).unwrap();
        model.save(&target, &shifted(&model), &[("classes.json", b"[]")], false).unwrap();

        let saved = ModelFile::open(&target).unwrap();
        assert_eq!((values(&saved), saved.graph()), (shifted(&model), model.graph()), "{name}");
        assert!(saved.checkpoint().unwrap().keys().eq(model.checkpoint().unwrap().keys()));
        assert!(saved.assets().iter().all(|asset| asset.path.is_file()));
        assert_eq!(saved.extra_file("classes.json").unwrap().unwrap(), b"[]");
        assert_eq!(saved.extra_file("other").unwrap(), None);
        kept.retain(|name| name != "fingerprint.pb");
        kept.push("assets.extra".into());
        kept.sort();
        assert_eq!((names_in(&target), names_in(&scratch.path().join("runs"))), (kept, vec!["1".into()]));
    }
}

#[test]
fn both_copies_of_a_doubled_weight_get_the_new_value() {
    let (model, scratch) = (open("doubled_weights"), tempfile::tempdir().unwrap());
    model.save(&scratch.path().join("out"), &shifted(&model), &[], false).unwrap();
    let saved = ModelFile::open(&scratch.path().join("out")).unwrap();
    for list in ["variables", "_all_variables"] {
        let stored = saved.checkpoint().unwrap().get(&format!("{list}/0/.ATTRIBUTES/VARIABLE_VALUE"));
        assert_eq!(stored.unwrap(), &Tensor::vector(&[2f32, 3.0]));
    }
}

#[test]
fn overwriting_replaces_nothing_but_another_saved_model() {
    let (scratch, source) = scratch_copy("keras_export");
    let (model, target) = (ModelFile::open(&source).unwrap(), scratch.path().join("out"));
    let refused = |target: &Path, overwrite, phrase| {
        assert_fails(model.check_target(target, overwrite), &[phrase]);
        assert_fails(model.save(target, &values(&model), &[], overwrite), &[phrase]);
    };
    model.save(&target, &values(&model), &[("old", b"")], false).unwrap();
    refused(&target, false, "already exists");
    model.save(&target, &shifted(&model), &[], true).unwrap();
    assert!(!target.join("assets.extra").exists());

    fs::write(target.join("notes.txt"), "mine").unwrap();
    refused(&target, true, "notes.txt");
    refused(&target.join("notes.txt"), true, "not a SavedModel folder");
    refused(&target.join("notes.txt/below"), true, "Not a directory");
    refused(&target.join("variables"), true, "not a SavedModel folder");
    for own in [&source, scratch.path(), &source.join("variables"), &target.join("../model")] {
        refused(own, true, "the model that was loaded");
    }
    assert_eq!(values(&ModelFile::open(&target).unwrap()), shifted(&model));
    assert_eq!(names_in(scratch.path()), ["model", "out"]);
}

#[test]
fn a_failed_save_leaves_nothing() {
    let (model, scratch) = (open("doubled_weights"), tempfile::tempdir().unwrap());
    let target = scratch.path().join("out");
    assert_fails(model.save(&target, &[Tensor::scalar(1f32)], &[], false), &["`w` is float32 [2], not float32 []"]);
    assert_fails(model.save(&target, &values(&model), &[("../../x", b"")], false), &["not a name within"]);
    assert_fails(open("constants/graph.pb").save(&target, &[], &[], false), &["only a SavedModel"]);
    assert!(names_in(scratch.path()).is_empty());
}

#[test]
fn a_large_asset_survives_deletion_but_a_rewritten_one_is_refused() {
    let (scratch, source) = scratch_copy("graph_mode");
    let (asset, bytes) = (source.join("assets/words.txt"), vec![7; 3 << 20]);
    fs::write(&asset, &bytes).unwrap();
    let deleted = ModelFile::open(&source).unwrap();
    fs::remove_file(&asset).unwrap();
    deleted.save(&scratch.path().join("a"), &values(&deleted), &[], false).unwrap();
    assert!(fs::read(scratch.path().join("a/assets/words.txt")).unwrap() == bytes);

    fs::write(&asset, &bytes).unwrap();
    let rewritten = ModelFile::open(&source).unwrap();
    fs::write(&asset, "short").unwrap();
    assert_fails(
        rewritten.save(&scratch.path().join("b"), &values(&rewritten), &[], false),
        &["words.txt", "rewritten"],
    );
}

#[cfg(unix)]
#[test]
fn a_link_out_of_the_model_is_not_copied() {
    let (scratch, source) = scratch_copy("graph_mode");
    fs::write(scratch.path().join("private"), "secret").unwrap();
    std::os::unix::fs::symlink("../../private", source.join("assets/link")).unwrap();
    assert_fails(ModelFile::open(&source).unwrap().check_target(&scratch.path().join("out"), false), &["assets/link"]);
}
