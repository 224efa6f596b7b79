//! How arrays and columns become inputs and labels.

use ringstep::{DType, Dataset, EvaluateOptions, Loss, Objective, RunOptions, Tensor};

use crate::{arrays, assert_close, assert_refused, by_label, cells, dataset, model, objective, table};

fn run(data: &Dataset, batch_size: Option<usize>) -> ringstep::Result<Tensor> {
    let mut options = RunOptions::default();
    options.batch_size = batch_size;
    Ok(model().default_signature()?.run(data, &options)?.remove(0).1)
}

fn evaluate(data: &Dataset) -> ringstep::Result<f64> {
    Ok(model().evaluate(data, &EvaluateOptions::new(objective()))?.loss)
}

#[test]
fn customary_forms_of_an_input_give_the_same_output() {
    let (pixels, _) = arrays(5);
    let expected = run(&Dataset::from_arrays([("pixels", pixels.clone())]), None).unwrap();
    let converted = [DType::F64, DType::U8, DType::I64].map(|dtype| pixels.cast(dtype).unwrap());
    for form in converted.into_iter().chain([pixels.reshape([5, 64, 1]).unwrap()]) {
        assert_eq!(run(&Dataset::from_arrays([("any name", form)]), None).unwrap(), expected);
    }
    let mut columns = table(&cells(5));
    assert_refused(run(&columns, None), &["65 columns", "[?, 64]"]);
    columns.ignore("Digit").unwrap();
    assert_eq!(run(&columns, None).unwrap(), expected);
}

#[test]
fn batches_are_joined_in_order() {
    let data = dataset(arrays(11));
    let whole = run(&data, None).unwrap();
    for size in [1, 4, 11, usize::MAX] {
        let joined = run(&data, Some(size)).unwrap();
        assert_eq!(joined.shape(), whole.shape());
        let pairs = joined.to_vec().unwrap().into_iter().zip(whole.to_vec().unwrap());
        pairs.for_each(|(ours, expected)| assert_close(ours, expected));
    }
    assert_refused(run(&data, Some(0)), &["batch size"]);
}

#[test]
fn no_rows_give_no_outputs() {
    for size in [None, Some(4)] {
        assert_eq!(run(&dataset(arrays(0)), size).unwrap().shape()[..], [0, 10]);
    }
    assert_refused(evaluate(&dataset(arrays(0))), &["no rows"]);
}

#[test]
fn wrong_inputs_are_named() {
    let (pixels, labels) = arrays(4);
    let misnamed = Dataset::from_arrays([("image", pixels.clone()), ("digit", labels.clone())]);
    assert_refused(run(&misnamed, None), &["`pixels`", "`image`"]);
    let square = pixels.reshape([4, 8, 8]).unwrap();
    assert_refused(evaluate(&dataset((square, labels.clone()))), &["[4, 8, 8]", "[?, 64]"]);
    let huge = Tensor::new([4, 64], &[1e300; 256]).unwrap();
    assert_refused(evaluate(&dataset((huge, labels.clone()))), &["float64", "float32 cannot hold"]);
    assert_refused(evaluate(&dataset((pixels, labels.rows(0..3).unwrap()))), &["4 rows", "has 3"]);
}

#[test]
fn a_bad_label_is_located() {
    for (label, shown) in [(10.0, "is 10,"), (-1.0, "is -1,"), (2.5, "is 2.5,"), (f64::NAN, "is NaN,")] {
        let data = dataset((arrays(3).0, Tensor::vector(&[0.0, 1.0, label])));
        assert_refused(model().train(&data, &by_label()), &["row 2", shown, "0 to 9"]);
    }
    let mut cells = cells(3);
    cells[2][64] = "12".into();
    assert_refused(evaluate(&table(&cells)), &["line 3", "is 12,"]);
}

#[test]
fn labels_for_another_loss_name_that_loss() {
    let (pixels, labels) = arrays(3);
    let one_hot = Tensor::zeros(DType::F32, [3, 10]).unwrap();
    assert_refused(evaluate(&dataset((pixels.clone(), one_hot))), &["use categorical_crossentropy"]);
    let options = EvaluateOptions::new(Objective::new("digit", Loss::CategoricalCrossentropy));
    assert_refused(model().evaluate(&dataset((pixels, labels)), &options), &["use sparse_categorical_crossentropy"]);
}

#[test]
fn a_table_without_a_header_is_read_by_position() {
    let options = EvaluateOptions::new(Objective::new("65", Loss::SparseCategoricalCrossentropy));
    let loss = model().evaluate(&table(&cells(6)[1..]), &options).unwrap().loss;
    assert_eq!(loss, evaluate(&dataset(arrays(6))).unwrap());
}

#[test]
fn columns_that_are_numbered_after_an_input_fill_it_in_that_order() {
    let mut cells = cells(6);
    (0..64).for_each(|column| cells[0][column] = format!("pixels[{column}]"));
    cells.iter_mut().for_each(|row| row.reverse());
    assert_eq!(evaluate(&table(&cells)).unwrap(), evaluate(&dataset(arrays(6))).unwrap());
}

#[test]
fn a_label_of_several_values_takes_the_columns_that_are_numbered_after_it() {
    let mut cells = cells(6);
    for row in &mut cells {
        let digit = row.pop().unwrap().parse::<usize>();
        let cell =
            |class| digit.as_ref().map_or(format!("digit_{class}"), |&digit| u8::from(digit == class).to_string());
        row.extend((0..10).rev().map(cell));
    }
    let options = EvaluateOptions::new(Objective::new("digit", Loss::CategoricalCrossentropy));
    assert_close(model().evaluate(&table(&cells), &options).unwrap().loss, evaluate(&dataset(arrays(6))).unwrap());
}
