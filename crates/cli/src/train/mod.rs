//! `ringstep train`.

mod signals;
mod tuning;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgGroup, Args};
use ringstep::{Code, Error, Loss, Observer, Result, TrainOptions};

use self::signals::Catching;
use self::tuning::{FineTuning, Optimizing, Scheduling, Stopping};
use crate::arguments::{Compute, Prediction, loss_help};
use crate::console;
use crate::progress::Progress;
use crate::reading::Reading;

/// Train a model and save the result, by a label and a loss, or by an exported training step
#[derive(Args)]
#[command(group = ArgGroup::new("method").required(true).args(["label", "step"]), allow_negative_numbers = true)]
pub struct Train {
    /// The examples: a data file, a folder of shards or images, or a quoted pattern
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The folder for the trained SavedModel
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// The array or column that holds the labels
    #[arg(long, value_name = "NAME", requires = "loss")]
    label: Option<String>,
    #[arg(long, value_name = "NAME", help = loss_help())]
    loss: Option<Loss>,
    /// A signature that holds a whole training step, with its own loss and optimizer
    #[arg(long, value_name = "KEY", conflicts_with_all = ["loss", "signature", "Optimizing", "Scheduling", "FineTuning", "Prediction"])]
    step: Option<String>,
    /// The signature to differentiate [default: training, else a legacy Keras trace, else serving_default]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Rows in one step, over all replicas [default: 32]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Passes over the data
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: NonZeroUsize,
    /// Decides the order of the rows in each epoch, and seeds random ops that have no seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Take the rows in the file's order
    #[arg(long)]
    no_shuffle: bool,
    /// Examples to measure the model on after each epoch
    #[arg(long, value_name = "FILE")]
    validation: Option<PathBuf>,
    /// The signature to validate with [default: serving_default, or the step with its updates dropped]
    #[arg(long, value_name = "KEY", requires = "validation")]
    validation_signature: Option<String>,
    /// The time between checkpoints in DIR.partial, from which the same command resumes
    #[arg(long, value_name = "X", default_value = "60", value_parser = seconds)]
    checkpoint_seconds: Duration,
    /// A folder for curves that TensorBoard shows
    #[arg(long, value_name = "DIR")]
    logdir: Option<PathBuf>,
    /// Replace the output if it is a SavedModel folder
    #[arg(long)]
    overwrite: bool,
    /// Print one line of JSON for each epoch
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    prediction: Prediction,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    optimizing: Optimizing,
    #[command(flatten)]
    scheduling: Scheduling,
    #[command(flatten)]
    fine_tuning: FineTuning,
    #[command(flatten)]
    stopping: Stopping,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds >= 0.0).ok_or("expected a number of seconds from 0")?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

impl Train {
    /// Ends the process, as for any wrong call, if the options make no sense.
    pub fn options(&self) -> TrainOptions {
        let wrong_call = |error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n"));
        self.checked_options().unwrap_or_else(|error| wrong_call(error).exit())
    }

    fn checked_options(&self) -> Result<TrainOptions> {
        let mut options = match self.label.as_ref().zip(self.loss) {
            Some((label, loss)) => TrainOptions::by_label(self.prediction.objective(label, loss)),
            None => TrainOptions::by_step(self.step.clone().unwrap_or_default()),
        };
        options.signature = self.signature.clone().or(options.signature);
        options.validation_signature = self.validation_signature.clone();
        options.batch_size = self.batch_size.map(Into::into);
        options.epochs = self.epochs.into();
        options.shuffle = !self.no_shuffle;
        options.seed = self.seed;
        options.early_stopping = self.stopping.early_stopping();
        options.logdir = self.logdir.clone();
        options.output = Some(self.output.clone());
        options.overwrite = self.overwrite;
        options.checkpoint_interval = self.checkpoint_seconds;
        self.fine_tuning.apply(&mut options);
        self.optimizing.apply(&self.scheduling, &mut options)?;
        options.check().map(|()| options)
    }

    pub fn execute(self) -> Result<()> {
        let options = self.options();
        let model = self.compute.load()?;
        let is_first = model.rank() == 0;
        if is_first {
            let inputs: Vec<_> = [model.path(), &self.data].into_iter().chain(self.validation.as_deref()).collect();
            ringstep::check_output(&self.output, &inputs)?;
        }
        let mut trainer = model.trainer(&options).map_err(|error| match error.code() {
            Code::AlreadyExists => Error::new(error.code(), format!("{error} (--overwrite)")),
            _ => error,
        })?;

        let data = self.reading.read(&self.data)?;
        let validation = self.validation.as_deref().map(|path| self.reading.read_another(path)).transpose()?;
        let mut fit = |inner: &mut dyn Observer| {
            trainer.fit(&data, validation.as_ref(), &mut Catching { stop: options.stop.clone(), inner })
        };
        if !is_first {
            return fit(&mut ()).map(drop);
        }
        let mut progress = Progress::new(options.epochs, self.json);
        let outcome = fit(&mut progress);
        let printed = progress.finish();
        outcome?;
        self.compute.explain(|| trainer.plans())?;
        console::note(format_args!("saved {}", self.output.display()));
        printed
    }
}
