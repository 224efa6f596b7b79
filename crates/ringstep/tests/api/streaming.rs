//! No result depends on how much of the data is in memory.

use ringstep::{DType, Dataset, EvaluateOptions, RunOptions, Tensor};

use crate::{arrays, assert_refused, by_label, cells, dataset, model_on, objective, table};

const ROWS: usize = 150;

/// The losses of two shuffled epochs, the loss on the same data, and the outputs.
fn results(data: &Dataset, threads: usize) -> (Vec<f64>, Tensor) {
    let (model, mut training, mut running) = (model_on(threads), by_label(), RunOptions::default());
    (training.epochs, training.batch_size, running.batch_size) = (2, Some(16), Some(16));
    let mut losses = Vec::from_iter(model.train(data, &training).unwrap().iter().map(|epoch| epoch.loss));
    losses.push(model.evaluate(data, &EvaluateOptions::new(objective())).unwrap().loss);
    (losses, model.default_signature().unwrap().run(data, &running).unwrap().remove(0).1)
}

fn in_batches((pixels, labels): (Tensor, Tensor)) -> Dataset {
    let start = move || {
        let whole = [("pixels", pixels.clone()), ("digit", labels.clone())];
        let part = move |rows: std::ops::Range<usize>| {
            whole.iter().map(|(name, array)| Ok((name.to_string(), array.rows(rows.clone())?))).collect()
        };
        [0..7, 7..7, 7..100, 100..ROWS].into_iter().map(part)
    };
    Dataset::from_batches(start).unwrap()
}

#[test]
fn files_and_batches_give_the_results_of_arrays_with_any_memory() {
    let ((pixels, labels), folder) = (arrays(ROWS), tempfile::tempdir().unwrap());
    let expected = results(&dataset(arrays(ROWS)), 1);
    let archive = |dtype: DType| {
        let path = folder.path().join(format!("{dtype}.npz"));
        let arrays = [("pixels".into(), pixels.cast(dtype).unwrap()), ("digit".into(), labels.clone())];
        ringstep::write_arrays(&path, &arrays).and_then(|()| Dataset::read(path)).unwrap()
    };
    let narrow = dataset((pixels.cast(DType::U8).unwrap(), labels.clone()));
    for mut data in [table(&cells(ROWS)), archive(DType::U8), archive(DType::F64), in_batches(arrays(ROWS)), narrow] {
        for (memory, threads) in [(0, 1), (20_000, 2), (1 << 30, 1)] {
            data.set_memory(memory);
            assert_eq!(results(&data, threads), expected, "{memory} bytes for {data:?}");
        }
    }
}

#[test]
fn faults_far_down_are_located_and_come_before_any_step() {
    let mut cells = cells(ROWS);
    cells[140][3] = String::new();
    let (mut data, model) = (table(&cells), model_on(1));
    data.set_memory(0);
    let before = model.variables().unwrap();
    assert_refused(model.train(&data, &by_label()), &["line 141", "pixel_3", "empty"]);
    assert_eq!(model.variables().unwrap(), before);

    let (mut pixels, labels) = arrays(ROWS);
    pixels.values_mut::<f32>().unwrap()[64 * 120] = f32::NAN;
    let mut data = in_batches((pixels, labels));
    data.set_memory(0);
    assert_refused(model.train(&data, &by_label()), &["row 120", "NaN"]);
}

#[test]
fn one_call_on_more_than_memory_holds_asks_for_a_batch_size() {
    let mut data = table(&cells(ROWS));
    data.set_memory(1000);
    data.ignore("digit").unwrap();
    assert_refused(model_on(1).default_signature().unwrap().run(&data, &RunOptions::default()), &["--batch-size"]);
}
