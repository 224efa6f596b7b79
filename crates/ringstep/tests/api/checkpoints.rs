//! Stopping and resuming, on a legacy Keras model with dropout and penalties.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep::{
    Clipping, Code, Dataset, EarlyStopping, EpochReport, Loss, Model, Notice, Objective, Observer, Optimizer, Result,
    Schedule, StepReport, Tensor, TrainOptions,
};
use ringstep_format::Checkpoint;

use crate::{assert_close, assert_refused};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/fixtures").join(name)
}

/// Calls a function after each step, and keeps what it is told.
struct Watcher<F> {
    after_step: F,
    epochs: Vec<EpochReport>,
    resumed: Option<(usize, usize)>,
}

impl<F: FnMut(&StepReport)> Observer for Watcher<F> {
    fn notice(&mut self, notice: &Notice) {
        if let &Notice::Resumed { epoch, step, .. } = notice {
            self.resumed = Some((epoch, step));
        }
    }

    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        (self.after_step)(report);
        ControlFlow::Continue(())
    }

    fn epoch(&mut self, report: &EpochReport) -> ControlFlow<()> {
        self.epochs.push(*report);
        ControlFlow::Continue(())
    }
}

struct Run {
    model: Model,
    outcome: Result<()>,
    epochs: Vec<EpochReport>,
    resumed: Option<(usize, usize)>,
}

/// Trains a freshly loaded model, as a new process would.
fn run(options: &TrainOptions, after_step: impl FnMut(&StepReport)) -> Run {
    options.stop.store(false, Relaxed);
    let (model, data) = (Model::load(fixture("model")).unwrap(), Dataset::read(fixture("data.csv")).unwrap());
    let mut watcher = Watcher { after_step, epochs: Vec::new(), resumed: None };
    let outcome = model.trainer(options).and_then(|mut trainer| trainer.fit(&data, Some(&data), &mut watcher));
    Run { model, outcome: outcome.map(drop), epochs: watcher.epochs, resumed: watcher.resumed }
}

/// A training that has every kind of state, and three steps in an epoch. The stored checkpoints are of this one.
fn options_in(folder: &Path) -> TrainOptions {
    let mut options = TrainOptions::by_label(Objective::new("y", Loss::BinaryCrossentropy));
    (options.epochs, options.batch_size, options.seed, options.warmup_steps) = (4, Some(4), 5, 2);
    options.optimizer = Optimizer::adam().with_learning_rate(0.1).with_clipping(Clipping::GlobalNorm(1.0));
    options.schedule = Some(Schedule::CosineDecay { decay_steps: None, alpha: 0.1 });
    options.class_weights = vec![("1".into(), 2.0)];
    options.early_stopping = Some(EarlyStopping::new(2));
    options.checkpoints = Some(folder.join("partial"));
    options
}

fn stop_after(options: &TrainOptions, last: (usize, usize)) {
    let stopped = run(options, |report| options.stop.store((report.epoch, report.step) == last, Relaxed));
    assert_eq!(stopped.outcome.unwrap_err().code(), Code::Cancelled);
}

fn scores(epoch: &EpochReport) -> (usize, usize, f64, Option<f64>, Option<f64>) {
    (epoch.epoch, epoch.examples, epoch.loss, epoch.accuracy, epoch.validation_loss)
}

#[test]
fn a_training_that_stops_at_any_steps_ends_as_an_unbroken_one() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for optimizer in [Optimizer::sgd().with_momentum(0.9), Optimizer::adamw(), Optimizer::rmsprop()].repeat(2) {
        let folder = tempfile::tempdir().unwrap();
        let mut options = options_in(folder.path());
        options.optimizer = optimizer.with_learning_rate(random.random_range(0.01..1.0));
        (options.batch_size, options.shuffle) = (Some(random.random_range(2..13)), random.random_bool(0.7));
        (options.seed, options.epochs) = (random.random(), 6);
        options.checkpoint_interval = [Duration::ZERO, Duration::MAX][random.random_range(0..2)];
        let unbroken = run(&options, |_| {});
        unbroken.outcome.unwrap();

        let mut epochs = Vec::new();
        let last = loop {
            let part = run(&options, |_| options.stop.store(random.random_bool(0.3), Relaxed));
            epochs.extend(part.epochs);
            match part.outcome {
                Ok(()) => break part.model,
                Err(error) => assert_eq!(error.code(), Code::Cancelled, "{error}"),
            }
        };
        assert!(epochs.iter().map(scores).eq(unbroken.epochs.iter().map(scores)), "{options:?}");
        assert_eq!(last.variables(), unbroken.model.variables());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

/// Adds the fixture of a new format. Those of released formats never change.
#[test]
#[ignore = "it writes into the source tree"]
fn record_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    stop_after(&options_in(folder.path()), (2, 1));
    let checkpoint = Checkpoint::read(&folder.path().join("partial/step-4/state")).unwrap();
    let target = fixture(&format!("format_{}", checkpoint.get("format").unwrap().item::<i64>().unwrap()));
    fs::create_dir(&target).unwrap();
    checkpoint.write(&target.join("state")).unwrap();
}

#[test]
fn a_stored_checkpoint_of_format_1_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let (options, step) = (options_in(folder.path()), folder.path().join("partial/step-4"));
    let unbroken = run(&options, |_| {});
    fs::create_dir_all(&step).unwrap();
    for file in fixture("format_1").read_dir().unwrap().map(|file| file.unwrap()) {
        fs::copy(file.path(), step.join(file.file_name())).unwrap();
    }
    let resumed = run(&options, |_| {});
    assert_eq!((resumed.outcome, resumed.resumed), (Ok(()), Some((2, 1))));
    assert_eq!(resumed.epochs.len() + 1, unbroken.epochs.len());
    for (ours, expected) in resumed.epochs.iter().zip(&unbroken.epochs[1..]) {
        assert_close(ours.loss, expected.loss);
        assert_close(ours.validation_loss.unwrap(), expected.validation_loss.unwrap());
        assert_eq!(ours.accuracy, expected.accuracy);
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() {
    let stored = Checkpoint::read(&fixture("format_1/state")).unwrap();
    for (key, value, naming) in [
        ("format", Tensor::scalar(2i64), "format 2, which needs a newer version"),
        ("epoch/number", Tensor::scalar(-1i64), "no epoch"),
        ("epoch/steps", Tensor::scalar(4i64), "step 4"),
        ("variables/0/hidden/kernel", Tensor::scalar(1f32), "hidden/kernel"),
        ("variables/99/other", Tensor::scalar(1f32), "no variable of the model"),
        ("optimizer/1/hidden/bias/0", Tensor::scalar(1f32), "hidden/bias"),
        ("fingerprint", Tensor::scalar(1f32), "string"),
    ] {
        let (folder, mut checkpoint) = (tempfile::tempdir().unwrap(), stored.clone());
        let prefix = folder.path().join("partial/step-4/state");
        checkpoint.insert(key, value);
        checkpoint.write(&prefix).unwrap();
        let refused = run(&options_in(folder.path()), |_| {});
        assert_refused(refused.outcome, &["partial", naming]);
        assert_eq!(refused.model.variables(), Model::load(fixture("model")).unwrap().variables());
        assert_eq!(Checkpoint::read(&prefix), Ok(checkpoint));
    }
}

#[test]
fn a_run_that_died_after_saving_is_completed_but_no_other_model_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (mut options, output) = (options_in(folder.path()), folder.path().join("trained"));
    (options.output, options.checkpoints) = (Some(output.clone()), None);
    stop_after(&options, (2, 1));
    // With a file in its way, the run fails between announcing its result and removing its checkpoint.
    let failed = run(&options, |_| fs::write(&output, "").unwrap());
    assert_refused(failed.outcome, &["already exists"]);
    fs::remove_file(&output).unwrap();

    Model::load(fixture("model")).unwrap().save(&output).unwrap();
    assert_refused(run(&options, |_| {}).outcome, &["already exists"]);
    fs::remove_dir_all(&output).unwrap();

    failed.model.save(&output).unwrap();
    run(&options, |_| {}).outcome.unwrap();
    assert_eq!(Model::load(&output).unwrap().variables(), failed.model.variables());
    assert!(!folder.path().join("trained.partial").exists());
}
