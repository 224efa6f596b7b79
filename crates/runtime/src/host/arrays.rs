//! TensorFlow 1's tensor arrays and stacks.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_ops::Attrs;
use ringstep_ops::list::{TensorList, partial_shape, unstack};
use ringstep_tensor::{PartialShape, Result, Tensor, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lists::{UNKNOWN, rows_at, stretches};

/// A list that is changed in place, and lives as long as its handles.
struct Array {
    list: TensorList,
    grows: bool,
    /// Whether it holds gradients, so that writes add up.
    sums: bool,
    /// The elements that were read, if each may be read only once.
    read: Option<FxHashSet<i64>>,
    /// The arrays of gradients for this one, by the name of their source.
    gradients: FxHashMap<String, Tensor>,
}

impl Array {
    fn of(list: TensorList) -> Self {
        Self { list, grows: false, sums: false, read: None, gradients: FxHashMap::default() }
    }

    fn into_handle(self) -> Tensor {
        Tensor::resource(Arc::new(Mutex::new(self)))
    }

    fn write(&mut self, items: Vec<(i64, Tensor)>) -> Result<Vec<Tensor>> {
        for (index, item) in items {
            if self.sums {
                self.list.add_to(index, &item)?;
            } else {
                ensure!(!matches!(self.list.item(index), Ok(Some(_))), "element {index} of the array is written twice");
                self.list.set(index, item, self.grows)?;
            }
        }
        Ok(vec![flow()])
    }

    /// The list, once these elements have been counted as read.
    fn reading(&mut self, indices: impl IntoIterator<Item = i64>) -> Result<&TensorList> {
        if let Some(read) = &mut self.read {
            for index in indices {
                ensure!(read.insert(index), "element {index} of the array is read twice, but clear_after_read is set");
            }
        }
        Ok(&self.list)
    }

    /// The array of gradients from one source, whose elements may have more axes in front.
    fn gradient(&mut self, source: String, leading: Option<&Tensor>) -> Result<Tensor> {
        if let Some(handle) = self.gradients.get(&source) {
            return Ok(handle.clone());
        }
        let leading = leading.map_or(Ok(PartialShape(Some(Vec::new()))), partial_shape)?;
        let sizes = leading.known().ok_or_else(|| error!(InvalidArgument, "the shape {leading} must be known"))?;
        let element_shape =
            leading.0.zip(self.list.element_shape.0.clone()).map(|(outer, inner)| [outer, inner].concat());
        let mut zeros = TensorList::new(self.list.dtype, PartialShape(element_shape));
        zeros.resize(self.list.length() as i64)?;
        for index in 0..self.list.length() as i64 {
            if let Some(item) = self.list.item(index)? {
                zeros.set(index, Tensor::zeros(item.dtype(), [&sizes[..], item.shape()].concat())?, false)?;
            }
        }
        Ok(self.gradients.entry(source).or_insert(Self { sums: true, ..Self::of(zeros) }.into_handle()).clone())
    }
}

/// The value that orders an array's ops. It means nothing.
fn flow() -> Tensor {
    Tensor::scalar(0f32)
}

pub(super) fn run(name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let action = name.trim_start_matches("TensorArray").trim_end_matches("V2").trim_end_matches("V3");
    // Only the ops whose handles are resources give a flow with one.
    let has_flow = name.ends_with("V3") || action == "GradWithShape";
    let with_flow = |handle| Vec::from_iter([handle].into_iter().chain(has_flow.then(flow)));
    if action == "Stack" {
        let mut list = TensorList::new(attrs.get("elem_type")?, UNKNOWN);
        list.limit = inputs.first().map_or(Ok(-1), Tensor::item)?;
        return Ok(vec![Array::of(list).into_handle()]);
    }
    if action.is_empty() {
        let mut list = TensorList::new(attrs.get("dtype")?, attrs.get("element_shape")?);
        list.resize(inputs[0].item()?)?;
        let read = attrs.get::<bool>("clear_after_read")?.then(FxHashSet::default);
        return Ok(with_flow(Array { grows: attrs.get("dynamic_size")?, read, ..Array::of(list) }.into_handle()));
    }
    let array = inputs[0]
        .object::<Mutex<Array>>()
        .ok_or_else(|| error!(InvalidArgument, "expected an array's handle but got {:?}", inputs[0]))?;
    let array = &mut *array.lock();
    let length = array.list.length() as i64;
    let dtype = ["dtype", "elem_type"].into_iter().find_map(|name| attrs.get(name).ok()).unwrap_or(array.list.dtype);
    ensure!(dtype == array.list.dtype, "the array holds {}, not {dtype}", array.list.dtype);
    Ok(match action {
        "Write" => array.write(vec![(inputs[1].item()?, inputs[2].clone())])?,
        "Scatter" => array.write(rows_at(&inputs[1], &inputs[2])?)?,
        "Unpack" => array.write((0..).zip(unstack(&inputs[1])?).collect())?,
        "Split" => array.write(stretches(&inputs[1], &inputs[2])?)?,
        "Read" => vec![array.reading([inputs[1].item()?])?.get(inputs[1].item()?, &UNKNOWN)?],
        "Gather" => {
            vec![array.reading(inputs[1].to_vec()?)?.gather(inputs[1].to_vec()?, &attrs.get("element_shape")?)?]
        }
        "Pack" => vec![array.reading(0..length)?.gather(0..length, &attrs.get("element_shape")?)?],
        "Concat" => array.reading(0..length)?.concat(&attrs.get("element_shape_except0")?, |_| None)?.into(),
        "Size" => vec![(length as i32).into()],
        "Grad" | "GradWithShape" => with_flow(array.gradient(attrs.get("source")?, inputs.get(2))?),
        "StackPush" => array.list.push(inputs[1].clone()).map(|()| vec![inputs[1].clone()])?,
        "StackPop" => {
            let top = array.list.get(length - 1, &UNKNOWN)?;
            array.list.resize(length - 1).map(|()| vec![top])?
        }
        _ => array.list.resize(0).map(|()| Vec::new())?,
    })
}
