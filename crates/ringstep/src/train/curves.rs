//! Curves for TensorBoard, under the runs and tags that Keras's callback uses.

use std::path::Path;
use std::time::{Duration, Instant};

use ringstep_format::EventFile;
use ringstep_tensor::Result;

use super::{EpochReport, StepReport};

/// Steps may take microseconds, so only some get a point.
const BETWEEN_STEP_POINTS: Duration = Duration::from_secs(1);

pub struct Curves {
    train: EventFile,
    validation: Option<EventFile>,
    last_step_point: Option<Instant>,
}

impl Curves {
    pub fn create(folder: &Path, validates: bool) -> Result<Self> {
        let validation = validates.then(|| EventFile::create(&folder.join("validation"))).transpose()?;
        Ok(Self { train: EventFile::create(&folder.join("train"))?, validation, last_step_point: None })
    }

    /// Notes the step that followed this many updates.
    pub fn step(&mut self, report: &StepReport, updates: u64) -> Result<()> {
        if self.last_step_point.is_some_and(|last| last.elapsed() < BETWEEN_STEP_POINTS) {
            return Ok(());
        }
        self.last_step_point = Some(Instant::now());
        let scalars = [
            ("batch_loss", Some(report.so_far.loss)),
            ("batch_accuracy", report.so_far.accuracy),
            ("batch_learning_rate", report.learning_rate),
        ];
        write(&mut self.train, updates, &scalars)
    }

    /// Notes an epoch, and the learning rate of the step after it.
    pub fn epoch(&mut self, report: &EpochReport, learning_rate: Option<f64>) -> Result<()> {
        let scores = |loss, accuracy| [("epoch_loss", loss), ("epoch_accuracy", accuracy)];
        let ([loss, accuracy], epoch) = (scores(Some(report.loss), report.accuracy), report.epoch as u64 - 1);
        write(&mut self.train, epoch, &[loss, accuracy, ("epoch_learning_rate", learning_rate)])?;
        let Some(file) = &mut self.validation else { return Ok(()) };
        write(file, epoch, &scores(report.validation_loss, report.validation_accuracy))
    }
}

fn write(file: &mut EventFile, step: u64, scalars: &[(&str, Option<f64>)]) -> Result<()> {
    file.write_scalars(step, scalars.iter().filter_map(|&(tag, value)| Some((tag, value? as f32))))
}
