//! `ringstep evaluate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use ringstep::{EvaluateOptions, Loss, Result};

use crate::arguments::{Compute, Prediction, loss_help};
use crate::console;
use crate::reading::Reading;

/// Measure a model's loss and accuracy
#[derive(Args)]
pub struct Evaluate {
    /// The inputs and labels: a data file, a folder of shards or images, or a quoted pattern
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The array or column that holds the labels
    #[arg(long, value_name = "NAME")]
    label: String,
    #[arg(long, value_name = "NAME", help = loss_help())]
    loss: Loss,
    /// The signature to call [default: serving_default]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Rows in one call [default: 256]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    prediction: Prediction,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compute: Compute,
}

impl Evaluate {
    pub fn execute(self) -> Result<()> {
        let mut options = EvaluateOptions::new(self.prediction.objective(&self.label, self.loss));
        options.signature = self.signature;
        options.batch_size = self.batch_size.map(Into::into);
        let model = self.compute.load()?;
        let evaluator = model.evaluator(&options)?;
        let evaluation = evaluator.evaluate(&self.reading.read(&self.data)?)?;
        if model.rank() > 0 {
            return Ok(());
        }
        self.compute.explain(|| evaluator.plans())?;
        if self.json {
            return console::json(&evaluation);
        }
        let metrics = console::metrics("", evaluation.loss, evaluation.accuracy);
        console::result(format_args!("{metrics}  examples {}", evaluation.examples))
    }
}
