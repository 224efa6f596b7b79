//! Lists and optional values that were not compiled.

use ringstep_ops::list::{TensorList, partial_shape, shape_tensor, unstack};
use ringstep_ops::{Attrs, variants};
use ringstep_tensor::{DType, PartialShape, Result, Tensor, bail, ensure, error};

pub(super) const UNKNOWN: PartialShape = PartialShape(None);

/// Runs an op on lists, arrays or stacks, or returns `None` if `name` is no such op.
pub(super) fn run(name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Option<Result<Vec<Tensor>>> {
    Some(match name {
        "EmptyTensorList" | "ZerosLike" | "AddN" => on_list(name, attrs, inputs),
        "TensorListConcatLists" | "TensorListPushBackBatch" => on_each_list(name, attrs, inputs),
        _ if name.starts_with("Optional") => on_optional(name, inputs),
        _ if name.starts_with("TensorList") => on_list(name.trim_start_matches("TensorList"), attrs, inputs),
        _ if name.starts_with("TensorArray") || name.starts_with("Stack") => super::arrays::run(name, attrs, inputs),
        _ => return None,
    })
}

/// The rows of `tensor`, each with its index.
pub(super) fn rows_at(indices: &Tensor, tensor: &Tensor) -> Result<Vec<(i64, Tensor)>> {
    let (indices, rows) = (indices.to_vec::<i64>()?, unstack(tensor)?);
    ensure!(indices.len() == rows.len(), "{} indices do not pair with {} rows", indices.len(), rows.len());
    Ok(indices.into_iter().zip(rows).collect())
}

/// Consecutive stretches of `tensor` with these lengths, each with its index.
pub(super) fn stretches(tensor: &Tensor, lengths: &Tensor) -> Result<Vec<(i64, Tensor)>> {
    let (mut end, mut parts) = (0usize, Vec::new());
    for (index, length) in (0..).zip(lengths.to_vec::<i64>()?) {
        let start = end;
        end = end.saturating_add(length.try_into().unwrap_or(usize::MAX));
        parts.push((index, tensor.rows(start..end)?));
    }
    ensure!(tensor.shape().first() == Some(&end), "the lengths do not add up to the first axis of {}", tensor.shape());
    Ok(parts)
}

fn on_list(name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (int, shape) = (|index: usize| inputs[index].item::<i64>(), |index: usize| partial_shape(&inputs[index]));
    let filled = |shape_input: usize, length: i64, items: Vec<(i64, Tensor)>| {
        let mut list = TensorList::new(attrs.get("element_dtype")?, shape(shape_input)?);
        list.resize(length)?;
        items.into_iter().try_for_each(|(index, item)| list.set(index, item, true))?;
        Ok(vec![list.into_tensor()])
    };
    match name {
        "EmptyTensorList" => {
            let mut list = TensorList::new(attrs.get("element_dtype")?, shape(0)?);
            list.limit = int(1)?;
            return Ok(vec![list.into_tensor()]);
        }
        "Reserve" => return filled(0, int(1)?, Vec::new()),
        "FromTensor" => return filled(1, 0, (0..).zip(unstack(&inputs[0])?).collect()),
        "Scatter" => return filled(2, 0, rows_at(&inputs[1], &inputs[0])?),
        "ScatterV2" => return filled(2, int(3)?.max(0), rows_at(&inputs[1], &inputs[0])?),
        "Split" => return filled(1, 0, stretches(&inputs[0], &inputs[2])?),
        _ => {}
    }
    let mut list = TensorList::of(&inputs[0])?.clone();
    let (length, mut more) = (list.length() as i64, Vec::new());
    let dtype = attrs.find("element_dtype").map_or(Ok(list.dtype), |_| attrs.get("element_dtype"))?;
    ensure!(
        dtype == list.dtype || (list.dtype, length) == (DType::Variant, 0),
        "the list holds {}, not {dtype}",
        list.dtype
    );
    list.dtype = dtype;
    match name {
        "GetItem" => return Ok(vec![list.get(int(1)?, &shape(2)?)?]),
        "Gather" => return Ok(vec![list.gather(inputs[1].to_vec()?, &shape(2)?)?]),
        "Length" => return Ok(vec![(length as i32).into()]),
        "ElementShape" => return Ok(vec![shape_tensor(&list.element_shape, attrs.get("shape_type")?)?]),
        "Stack" => {
            let expected = attrs.get::<i64>("num_elements")?;
            ensure!(expected == -1 || expected == length, "the list has {length} elements, not {expected}");
            return Ok(vec![list.gather(0..length, &shape(1)?)?]);
        }
        "Concat" | "ConcatV2" => {
            let element = if name == "Concat" { attrs.get("element_shape")? } else { shape(1)? };
            let inner = PartialShape(
                element.0.or(list.element_shape.0.clone()).map(|sizes| sizes.into_iter().skip(1).collect()),
            );
            let leading = inputs.get(2).map_or(Ok(Vec::new()), Tensor::to_vec::<i64>)?;
            return Ok(list.concat(&inner, |index| (*leading.get(index)?).try_into().ok())?.into());
        }
        "SetItem" => list.set(int(1)?, inputs[2].clone(), attrs.get("resize_if_index_out_of_bounds")?)?,
        "PushBack" => list.push(inputs[1].clone())?,
        "PopBack" => {
            more.push(list.get(length - 1, &shape(1)?)?);
            list.resize(length - 1)?;
        }
        "ScatterIntoExistingList" => {
            rows_at(&inputs[2], &inputs[1])?.into_iter().try_for_each(|(index, row)| list.set(index, row, true))?
        }
        "Resize" => list.resize(int(1)?)?,
        "ZerosLike" => list = list.zeros_like()?,
        "AddN" => list = inputs[1..].iter().try_fold(list, |sum, term| sum.plus(TensorList::of(term)?))?,
        _ => bail!(Internal, "it has no kernel for lists"),
    }
    Ok([list.into_tensor()].into_iter().chain(more).collect())
}

/// Appends to each list of an array of them: a row of a tensor, or the elements of another list.
fn on_each_list(name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let ((shape, lists), joins) = (variants::unpack(&inputs[0]), name == "TensorListConcatLists");
    let additions = if joins { variants::unpack(&inputs[1]).1 } else { unstack(&inputs[1])? };
    ensure!(additions.len() == lists.len(), "{} lists do not pair with {} additions", lists.len(), additions.len());
    let extended = |(list, addition): (&Tensor, Tensor)| {
        let mut list = TensorList::of(list)?.clone();
        ensure!(list.dtype == attrs.get("element_dtype")?, "a list holds {}", list.dtype);
        if joins { list.append(TensorList::of(&addition)?) } else { list.push(addition) }.map(|()| list.into_tensor())
    };
    Ok(vec![variants::pack(shape, lists.iter().zip(additions).map(extended).collect::<Result<_>>()?)])
}

/// An optional value is a list of none or one.
fn on_optional(name: &str, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![match (name, inputs) {
        ("OptionalNone", _) => TensorList::new(DType::Variant, UNKNOWN).into_tensor(),
        ("OptionalFromValue", [value]) => {
            let mut list = TensorList::new(value.dtype(), UNKNOWN);
            list.set(0, value.clone(), true)?;
            list.into_tensor()
        }
        ("OptionalHasValue", [optional]) => (TensorList::of(optional)?.length() > 0).into(),
        ("OptionalGetValue", [optional]) => {
            TensorList::of(optional)?.get(0, &UNKNOWN).map_err(|_| error!(InvalidArgument, "it has no value"))?
        }
        _ => bail!(Unimplemented, "an optional value of {} tensors is not supported", inputs.len()),
    }])
}
