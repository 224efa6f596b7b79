//! What Python gives as examples: arrays by name, files, or batches.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator};
use ringstep::{Error, ImageOptions, Result, Tensor};
use ringstep_tensor::error;

use crate::arrays::{Loans, to_tensor};
use crate::errors::OrRaise;

/// Examples that need not fit in memory. `ringstep.read` and `ringstep.batches` make one.
#[pyclass(frozen, module = "ringstep")]
pub struct Dataset {
    dataset: Arc<ringstep::Dataset>,
    paths: Vec<PathBuf>,
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn _read(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        ignore: Vec<String>,
        image_size: Option<[usize; 2]>,
        pixel_range: Option<[f32; 2]>,
    ) -> PyResult<Self> {
        let read = || -> Result<_> {
            let (mut dataset, mut images) = (ringstep::Dataset::read_all(&paths)?, ImageOptions::default());
            (images.size, images.range) = (image_size, pixel_range);
            dataset.set_images(images)?;
            ignore.iter().try_for_each(|name| dataset.ignore(name))?;
            Ok(dataset.into())
        };
        Ok(Self { dataset: py.detach(read).or_raise()?, paths })
    }

    #[staticmethod]
    fn _of_batches(py: Python<'_>, start: Py<PyAny>) -> PyResult<Self> {
        let start = Arc::new(start);
        let pass = move || {
            let (start, mut batches) = (start.clone(), None);
            std::iter::from_fn(move || {
                Python::attach(|py| {
                    next_batch(start.bind(py), &mut batches).map_err(|cause| failure(py, &cause)).transpose()
                })
            })
        };
        let dataset = py.detach(|| ringstep::Dataset::from_batches(pass)).or_raise()?;
        Ok(Self { dataset: dataset.into(), paths: Vec::new() })
    }

    /// The names of its arrays or columns.
    #[getter]
    fn names(&self) -> Vec<&str> {
        self.dataset.names()
    }
}

fn next_batch(start: &Bound<'_, PyAny>, pass: &mut Option<Py<PyIterator>>) -> PyResult<Option<Vec<(String, Tensor)>>> {
    let batches = match pass {
        Some(batches) => batches,
        None => pass.insert(start.call0()?.try_iter()?.unbind()),
    };
    let Some(batch) = batches.bind(start.py()).clone().next().transpose()? else { return Ok(None) };
    // A generator may fill the same array again, so each is copied.
    let arrays = batch.cast::<PyDict>()?.iter().map(|(name, array)| Ok((name.extract()?, to_tensor(&array, None)?)));
    arrays.collect::<PyResult<_>>().map(Some)
}

fn failure(py: Python<'_>, exception: &PyErr) -> Error {
    if exception.is_instance_of::<PyKeyboardInterrupt>(py) {
        // It is raised again once the call has ended.
        _ = py.import("_thread").and_then(|threads| threads.call_method0("interrupt_main"));
    }
    error!(Unknown, "the batches raised {exception}")
}

/// The examples of one call.
pub struct Data {
    dataset: Arc<ringstep::Dataset>,
    pub paths: Vec<PathBuf>,
    /// Last, so that it is dropped after the dataset that holds its arrays.
    _loans: Loans,
}

impl Data {
    /// A [`Dataset`], or a dict of arrays.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut loans = Loans::default();
        if let Ok(given) = value.cast::<Dataset>() {
            return Ok(Self { dataset: given.get().dataset.clone(), paths: given.get().paths.clone(), _loans: loans });
        }
        let mut arrays = Vec::new();
        for (name, array) in value.cast::<PyDict>()?.iter() {
            arrays.push((name.extract::<String>()?, loans.tensor(&array, None)?));
        }
        Ok(Self { dataset: ringstep::Dataset::from_arrays(arrays).into(), paths: Vec::new(), _loans: loans })
    }

    pub fn dataset(&self) -> &ringstep::Dataset {
        &self.dataset
    }
}
