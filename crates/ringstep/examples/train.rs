//! Trains the digits example until it stops improving, and saves it.
//!
//! From the repository's root: `cargo run --release -p ringstep --example train -- OUTPUT`

use std::ops::ControlFlow;

use ringstep::{Dataset, EpochReport, Loss, Model, Objective, Observer, Optimizer, SaveOptions, TrainOptions};

/// Prints each epoch, and stops at the first one whose validation loss is no better than the one before.
struct EarlyStopping {
    best: f64,
}

impl Observer for EarlyStopping {
    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        let (Some(loss), Some(accuracy)) = (report.validation_loss, report.validation_accuracy) else {
            return ControlFlow::Continue(());
        };
        println!("epoch {}: validation loss {loss:.4}, accuracy {accuracy:.4}", report.epoch);
        if loss < std::mem::replace(&mut self.best, loss) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

fn main() -> ringstep::Result<()> {
    let output = std::env::args_os().nth(1).unwrap_or("target/digits".into());
    let mut saving = SaveOptions::default();
    saving.overwrite = true;
    let model = Model::load("examples/digits/model")?;
    model.check_save(&output, &saving)?;

    let mut options = TrainOptions::by_label(Objective::new("digit", Loss::SparseCategoricalCrossentropy));
    options.optimizer = Optimizer::adam().with_learning_rate(0.003);
    options.epochs = 100;
    let (train, test) = (Dataset::read("examples/digits/train.csv")?, Dataset::read("examples/digits/test.csv")?);
    model.trainer(&options)?.fit(&train, Some(&test), &mut EarlyStopping { best: f64::INFINITY })?;
    model.save_with(&output, &saving)
}
