//! `ringstep train`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgGroup, Args};
use ringstep::{Code, Error, Loss, Model, Optimizer, Result, SaveOptions, TrainOptions};

use crate::arguments::{Compute, Prediction, Reading, loss_help};
use crate::console;
use crate::progress::Progress;

/// Train a model and save the result, by a label and a loss, or by an exported training step
#[derive(Args)]
#[command(group = ArgGroup::new("method").required(true).args(["label", "step"]))]
pub struct Train {
    /// The examples: an .npz, CSV or TSV file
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
    #[arg(long, value_name = "KEY", conflicts_with_all = ["loss", "signature", "Optimizing", "Prediction"])]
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
    /// Decides the order of the rows in each epoch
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
    optimizing: Optimizing,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Args)]
struct Optimizing {
    /// The optimizer: sgd, adam, adamw or rmsprop [default: adam]
    #[arg(long, value_name = "NAME", help_heading = "Optimizer")]
    optimizer: Option<Optimizer>,
    /// The learning rate [default: 0.01 for sgd, else 0.001]
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Optimizer")]
    learning_rate: Option<f64>,
    /// The momentum of sgd or rmsprop [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Optimizer")]
    momentum: Option<f64>,
    /// The weight decay [default: 0.004 for adamw, else 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Optimizer")]
    weight_decay: Option<f64>,
}

impl Optimizing {
    /// The optimizer, or an exit as for any other wrong call.
    fn optimizer(&self) -> Optimizer {
        let optimizer = self.optimizer.unwrap_or_default();
        let optimizer = self.learning_rate.map_or(optimizer, |rate| optimizer.with_learning_rate(rate));
        let optimizer = self.momentum.map_or(optimizer, |momentum| optimizer.with_momentum(momentum));
        let optimizer = self.weight_decay.map_or(optimizer, |decay| optimizer.with_weight_decay(decay));
        if let Err(error) = optimizer.check() {
            clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n")).exit();
        }
        optimizer
    }
}

impl Train {
    fn options(&self) -> TrainOptions {
        let mut options = match self.label.as_ref().zip(self.loss) {
            Some((label, loss)) => TrainOptions::by_label(self.prediction.objective(label, loss)),
            None => TrainOptions::by_step(self.step.clone().unwrap_or_default()),
        };
        options.signature = self.signature.clone().or(options.signature);
        options.validation_signature = self.validation_signature.clone();
        options.optimizer = self.optimizing.optimizer();
        options.batch_size = self.batch_size.map(Into::into);
        options.epochs = self.epochs.into();
        options.shuffle = !self.no_shuffle;
        options.seed = self.seed;
        options
    }

    fn check_output(&self, model: &Model, saving: &SaveOptions) -> Result<()> {
        let inputs: Vec<_> = [model.path(), &self.data].into_iter().chain(self.validation.as_deref()).collect();
        ringstep::check_output(&self.output, &inputs)?;
        model.check_save(&self.output, saving).map_err(|error| match error.code() {
            Code::AlreadyExists => Error::new(error.code(), format!("{error} (--overwrite)")),
            _ => error,
        })
    }

    pub fn execute(self) -> Result<()> {
        let options = self.options();
        let mut saving = SaveOptions::default();
        saving.overwrite = self.overwrite;
        let model = self.compute.load()?;
        let mut trainer = model.trainer(&options)?;
        if model.rank() == 0 {
            self.check_output(&model, &saving)?;
        }

        let data = self.reading.read(&self.data)?;
        let validation = self.validation.as_deref().map(|path| self.reading.read_another(path)).transpose()?;
        if model.rank() > 0 {
            return trainer.fit(&data, validation.as_ref(), &mut ()).map(drop);
        }
        let mut progress = Progress::new(options.epochs, self.json);
        let outcome = trainer.fit(&data, validation.as_ref(), &mut progress);
        let printed = progress.finish();
        outcome?;
        self.compute.explain(|| trainer.plans())?;
        model.save_with(&self.output, &saving)?;
        console::note(format_args!("saved {}", self.output.display()));
        printed
    }
}
