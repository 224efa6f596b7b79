//! Training a loaded model.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use ringstep::{
    Clipping, EarlyStopping, EpochReport, Notice, Observer, Optimizer, Result, Schedule, StepReport, TrainOptions,
};
use ringstep_tensor::{ensure, error};

use super::data::Data;
use super::json;
use crate::errors::raised;
use crate::interrupt::stoppable;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Objective {
    label: String,
    loss: String,
    prediction: Option<String>,
    from_logits: Option<bool>,
}

impl Objective {
    pub fn parse(self) -> Result<ringstep::Objective> {
        let mut objective = ringstep::Objective::new(self.label, self.loss.parse()?);
        (objective.prediction, objective.from_logits) = (self.prediction, self.from_logits);
        Ok(objective)
    }
}

/// `ringstep.TrainOptions`, with `None` for each that was not given.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Training {
    step: Option<String>,
    signature: Option<String>,
    validation_signature: Option<String>,
    batch_size: Option<usize>,
    epochs: Option<usize>,
    shuffle: Option<bool>,
    seed: Option<u64>,
    optimizer: Option<String>,
    learning_rate: Option<f64>,
    momentum: Option<f64>,
    weight_decay: Option<f64>,
    global_clipnorm: Option<f64>,
    clipnorm: Option<f64>,
    clipvalue: Option<f64>,
    warmup_steps: Option<u64>,
    schedule: Option<String>,
    /// In JSON.
    schedule_arguments: String,
    freeze: Vec<String>,
    unfreeze: Vec<String>,
    class_weight: Vec<(String, f64)>,
    patience: Option<usize>,
    monitor: Option<String>,
    min_delta: Option<f64>,
    start_from_epoch: Option<usize>,
    restore_best_weights: Option<bool>,
    logdir: Option<PathBuf>,
    output: Option<PathBuf>,
    overwrite: Option<bool>,
    checkpoints: Option<PathBuf>,
    checkpoint_seconds: Option<f64>,
}

impl Training {
    pub fn options(self, objective: Option<Objective>) -> Result<TrainOptions> {
        let mut options = match objective {
            Some(objective) => TrainOptions::by_label(objective.parse()?),
            None => TrainOptions::by_step(self.step.clone().unwrap_or_default()),
        };
        (options.optimizer, options.early_stopping) = (self.optimizer()?, self.early_stopping()?);
        if let Some(name) = &self.schedule {
            let arguments = self.schedule_arguments.parse().map_err(|cause| error!(InvalidArgument, "{name}: {cause}"));
            options.schedule = Some(Schedule::named(name, arguments?)?);
        }
        if let Some(seconds) = self.checkpoint_seconds {
            ensure!(seconds >= 0.0, "the time between checkpoints cannot be {seconds} seconds");
            options.checkpoint_interval = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        }
        options.signature = self.signature.or(options.signature);
        options.validation_signature = self.validation_signature;
        options.batch_size = self.batch_size;
        options.epochs = self.epochs.unwrap_or(options.epochs);
        options.shuffle = self.shuffle.unwrap_or(options.shuffle);
        options.seed = self.seed.unwrap_or(options.seed);
        options.warmup_steps = self.warmup_steps.unwrap_or(options.warmup_steps);
        (options.freeze, options.unfreeze, options.class_weights) = (self.freeze, self.unfreeze, self.class_weight);
        (options.logdir, options.output, options.checkpoints) = (self.logdir, self.output, self.checkpoints);
        options.overwrite = self.overwrite.unwrap_or(options.overwrite);
        Ok(options)
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let mut optimizer = self.optimizer.as_deref().map_or(Ok(Optimizer::default()), str::parse)?;
        optimizer = self.learning_rate.map_or(optimizer, |rate| optimizer.with_learning_rate(rate));
        optimizer = self.momentum.map_or(optimizer, |momentum| optimizer.with_momentum(momentum));
        optimizer = self.weight_decay.map_or(optimizer, |decay| optimizer.with_weight_decay(decay));
        let clippings = [
            self.global_clipnorm.map(Clipping::GlobalNorm),
            self.clipnorm.map(Clipping::Norm),
            self.clipvalue.map(Clipping::Value),
        ];
        ensure!(clippings.iter().flatten().count() <= 1, "give only one of global_clipnorm, clipnorm and clipvalue");
        Ok(clippings.into_iter().flatten().fold(optimizer, Optimizer::with_clipping))
    }

    fn early_stopping(&self) -> Result<Option<EarlyStopping>> {
        let Some(mut stopping) = self.patience.map(EarlyStopping::new) else { return Ok(None) };
        stopping.monitor = self.monitor.as_deref().map(str::parse).transpose()?;
        stopping.min_delta = self.min_delta.unwrap_or(stopping.min_delta);
        stopping.start_from_epoch = self.start_from_epoch.unwrap_or(stopping.start_from_epoch);
        stopping.restore_best_weights = self.restore_best_weights.unwrap_or(stopping.restore_best_weights);
        Ok(Some(stopping))
    }
}

#[pyclass(frozen, module = "ringstep._native")]
pub struct Trainer {
    trainer: Mutex<ringstep::Trainer>,
    options: TrainOptions,
    is_in_job: bool,
}

impl Trainer {
    pub fn new(model: &ringstep::Model, options: TrainOptions, is_in_job: bool) -> Result<Self> {
        Ok(Self { trainer: model.trainer(&options)?.into(), options, is_in_job })
    }
}

#[pymethods]
impl Trainer {
    fn fit(
        &self,
        data: &Bound<'_, PyAny>,
        validation: Option<&Bound<'_, PyAny>>,
        on_step: Option<Py<PyAny>>,
        on_epoch: Py<PyAny>,
        on_notice: Py<PyAny>,
    ) -> PyResult<()> {
        let Self { trainer, options, is_in_job } = self;
        let mut trainer =
            trainer.try_lock().ok_or_else(|| raised(error!(FailedPrecondition, "it is training already")))?;
        let (py, trainer, data, validation) =
            (data.py(), &mut *trainer, Data::of(data)?, validation.map(Data::of).transpose()?);
        let stops_in_order = *is_in_job || options.output.is_some() || options.checkpoints.is_some();
        let stop = stops_in_order.then_some(&*options.stop);
        let mut callbacks = Callbacks { on_step, on_epoch, on_notice, stop, exception: None };
        options.stop.store(false, Relaxed);
        let outcome = stoppable(py, Some(options.stop.clone()), |_| {
            let files =
                Vec::from_iter(validation.iter().chain([&data]).flat_map(|data| &data.paths).map(PathBuf::as_path));
            options.output.iter().try_for_each(|output| ringstep::check_output(output, &files))?;
            trainer.fit(data.dataset(), validation.as_ref().map(Data::dataset), &mut callbacks)
        });
        callbacks.exception.map_or(outcome.map(drop), Err)
    }
}

struct Callbacks<'a> {
    on_step: Option<Py<PyAny>>,
    on_epoch: Py<PyAny>,
    on_notice: Py<PyAny>,
    /// How an exception ends training where a break would save the model as complete, or leave a job behind.
    stop: Option<&'a AtomicBool>,
    /// The first that a callback raised.
    exception: Option<PyErr>,
}

impl Callbacks<'_> {
    fn call(&mut self, call: impl FnOnce(&Self, Python<'_>) -> PyResult<Py<PyAny>>) -> ControlFlow<()> {
        if self.exception.is_some() {
            return ControlFlow::Continue(());
        }
        match Python::attach(|py| call(self, py)?.is_truthy(py)) {
            Ok(true) => return ControlFlow::Break(()),
            Ok(false) => {}
            Err(exception) => {
                self.exception = Some(exception);
                let Some(stop) = self.stop else { return ControlFlow::Break(()) };
                stop.store(true, Relaxed);
            }
        }
        ControlFlow::Continue(())
    }
}

impl Observer for Callbacks<'_> {
    fn notice(&mut self, notice: &Notice) {
        _ = self.call(|callbacks, py| callbacks.on_notice.call1(py, (notice.to_string(),)));
    }

    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        if self.on_step.is_none() {
            return ControlFlow::Continue(());
        }
        self.call(|callbacks, py| {
            let fields = PyDict::new(py);
            for (name, count) in [("epoch", report.epoch), ("step", report.step), ("steps", report.steps)] {
                fields.set_item(name, count)?;
            }
            fields.set_item("loss", report.loss)?;
            fields.set_item("learning_rate", report.learning_rate)?;
            callbacks.on_step.as_ref().map_or_else(|| Ok(py.None()), |on_step| on_step.call1(py, (fields,)))
        })
    }

    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        self.call(|callbacks, py| callbacks.on_epoch.call1(py, (json(report),)))
    }
}
