//! Loaded models, which `ringstep.Model` wraps.

mod data;
mod signature;
mod training;

use std::path::PathBuf;

use pyo3::prelude::*;
use ringstep::{EvaluateOptions, LoadOptions, SaveOptions};
use ringstep_collective::launch::Ticket;

use self::data::Data;
use self::signature::Signature;
use self::training::{Objective, Trainer, Training};
use crate::arrays::to_array;
use crate::errors::OrRaise;
use crate::interrupt::{abandonable, interruptible};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Model>()?;
    module.add_class::<Signature>()?;
    module.add_class::<Trainer>()?;
    module.add_class::<data::Dataset>()
}

/// Reports reach Python as JSON, so that they have the command line's names.
fn json(report: &impl serde::Serialize) -> String {
    serde_json::json!(report).to_string()
}

#[pyclass(frozen, module = "ringstep._native")]
struct Model {
    model: ringstep::Model,
    is_in_job: bool,
}

#[pymethods]
impl Model {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        replicas: Option<usize>,
        threads: Option<usize>,
        device: &str,
        precision: &str,
        tags: Vec<String>,
        allowed_paths: Vec<PathBuf>,
        join_launch: bool,
    ) -> PyResult<Self> {
        let mut options = LoadOptions::default();
        (options.replicas, options.threads, options.device) = (replicas, threads, device.parse().or_raise()?);
        options.precision = precision.parse().or_raise()?;
        (options.tags, options.allowed_paths, options.join_launch) = (tags, allowed_paths, join_launch);
        let is_in_job = join_launch && Ticket::of_this_process().or_raise()?.is_some();
        let load = move || Ok(Self { model: ringstep::Model::load_with(path, &options)?, is_in_job });
        if is_in_job { abandonable(py, load) } else { py.detach(load).or_raise() }
    }

    fn rank(&self) -> usize {
        self.model.rank()
    }

    fn classes(&self) -> Vec<String> {
        self.model.classes()
    }

    fn inspect(&self, py: Python<'_>) -> PyResult<String> {
        Ok(json(&py.detach(|| self.model.inspect()).or_raise()?))
    }

    fn variables<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let variables = py.detach(|| self.model.variables()).or_raise()?;
        variables.into_iter().map(|(name, value)| Ok((name, to_array(py, value)?))).collect()
    }

    fn signature_keys(&self) -> Vec<&str> {
        self.model.signature_keys().collect()
    }

    fn signature(&self, py: Python<'_>, key: Option<&str>) -> PyResult<Signature> {
        interruptible(py, |_| key.map_or_else(|| self.model.default_signature(), |key| self.model.signature(key)))
            .map(Signature)
    }

    fn subgraph(&self, feeds: &Bound<'_, PyAny>, fetches: Vec<String>) -> PyResult<Signature> {
        let data = Data::of(feeds)?;
        let dataset = data.dataset();
        interruptible(feeds.py(), |_| self.model.subgraph(dataset, &fetches)).map(Signature)
    }

    fn trainer(&self, py: Python<'_>, objective: Option<Objective>, training: Training) -> PyResult<Trainer> {
        let options = training.options(objective).or_raise()?;
        interruptible(py, |_| Trainer::new(&self.model, options, self.is_in_job))
    }

    fn evaluate(
        &self,
        data: &Bound<'_, PyAny>,
        objective: Objective,
        signature: Option<String>,
        batch_size: Option<usize>,
    ) -> PyResult<String> {
        let mut options = EvaluateOptions::new(objective.parse().or_raise()?);
        (options.signature, options.batch_size) = (signature, batch_size);
        let (py, data) = (data.py(), Data::of(data)?);
        let dataset = data.dataset();
        Ok(json(&interruptible(py, |_| self.model.evaluate(dataset, &options))?))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf, overwrite: bool) -> PyResult<()> {
        let mut options = SaveOptions::default();
        options.overwrite = overwrite;
        py.detach(|| self.model.save_with(folder, &options)).or_raise()
    }
}
