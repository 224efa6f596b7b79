//! Class and column names, and how they are stored with a model.

use ringstep::{EvaluateOptions, Loss, Model, Objective, RunOptions, Tensor, TrainOptions};

use crate::{assert_close, assert_refused, by_label, cells, model, objective, table};

/// In the order of both their digits and the alphabet.
const NAMES: [&str; 10] = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"];

fn named_cells(rows: usize) -> Vec<Vec<String>> {
    let mut cells = cells(rows);
    cells[1..].iter_mut().for_each(|row| row[64] = NAMES[row[64].parse::<usize>().unwrap()].into());
    cells
}

fn trained_and_reloaded(folder: &std::path::Path) -> Model {
    let model = model();
    model.train(&table(&named_cells(80)), &by_label()).unwrap();
    model.save(folder.join("trained")).unwrap();
    Model::load(folder.join("trained")).unwrap()
}

#[test]
fn names_train_as_their_sorted_numbers_do() {
    let expected = model().train(&table(&cells(80)), &by_label()).unwrap()[0].loss;
    for loss in [Loss::SparseCategoricalCrossentropy, Loss::CategoricalCrossentropy] {
        let (model, options) = (model(), TrainOptions::by_label(Objective::new("digit", loss)));
        assert_close(model.train(&table(&named_cells(80)), &options).unwrap()[0].loss, expected);
        assert_eq!(model.classes(), NAMES);
    }
}

#[test]
fn a_saved_model_knows_its_classes_and_columns() {
    let folder = tempfile::tempdir().unwrap();
    let (model, options) = (trained_and_reloaded(folder.path()), EvaluateOptions::new(objective()));
    let expected = model.evaluate(&table(&cells(3)), &options).unwrap();

    let mut cells = named_cells(3);
    for row in &mut cells {
        row.reverse();
        row[0].make_ascii_uppercase();
        row.push("a remark".into());
    }
    assert_eq!(model.evaluate(&table(&cells), &options).unwrap(), expected);

    let signature = model.default_signature().unwrap().with_class_names().unwrap().unwrap();
    let [(_, scores), (name, classes)] = &signature.run(&table(&cells), &RunOptions::default()).unwrap()[..] else {
        panic!("expected the scores and the classes");
    };
    let best = |row: &[f32]| NAMES[(0..10).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap()].into();
    let expected = Tensor::from_strings([3], scores.values().unwrap().chunks(10).map(best).collect()).unwrap();
    assert_eq!((name.as_str(), classes), ("digit", &expected));

    cells[2][0] = "yak".into();
    assert_refused(model.evaluate(&table(&cells), &options), &["line 3", "yak", "`ant`"]);
    cells[0][5] = "renamed".into();
    assert_refused(model.evaluate(&table(&cells), &options), &["lacks", "pixel_59"]);
}

#[test]
fn names_that_leave_the_numbering_open_are_refused() {
    assert_refused(model().evaluate(&table(&named_cells(3)), &EvaluateOptions::new(objective())), &["class names"]);
    let mut cells = named_cells(80);
    cells[1][64] = "yak".into();
    assert_refused(model().train(&table(&cells), &by_label()), &["11 class names", "[?, 10]"]);
    cells[1][64] = String::new();
    assert_refused(model().train(&table(&cells), &by_label()), &["line 2", "empty"]);
}

#[test]
fn stored_names_have_a_format_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = trained_and_reloaded(folder.path()).path().to_owned();
    let load = |content: &str| {
        std::fs::write(path.join("assets.extra/ringstep.json"), content).unwrap();
        Model::load(&path)?.inspect()
    };
    let first_format = r#"{"format": 1, "inputs": [{"input": "x", "columns": ["a", "b"]}], "added later": true,
        "target": {"label": "y", "output": "scores", "classes": ["no", "yes"], "from_logits": null}}"#;
    let info = load(first_format).unwrap();
    assert_eq!(info.columns["x"], ["a", "b"]);
    assert_eq!((info.label.as_deref(), &info.classes[..]), (Some("y"), &["no", "yes"].map(String::from)[..]));
    assert_refused(load(r#"{"format": 2, "inputs": 7}"#), &["format 2", "newer"]);
    assert_refused(load(&first_format[..40]), &["ringstep.json", "corrupt"]);
}
