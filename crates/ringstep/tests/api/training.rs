//! The training loop.

use std::ops::ControlFlow;

use ringstep::{Code, EvaluateOptions, Model, Observer, Optimizer, StepReport, TrainOptions, TrainingPlan};

use crate::{arrays, assert_close, assert_refused, by_label, dataset, model, model_on, objective};

/// Records what it is told, and stops after some steps.
#[derive(Default)]
struct Recorder {
    trained: Vec<String>,
    steps: Vec<StepReport>,
    most_steps: Option<usize>,
}

impl Observer for Recorder {
    fn start(&mut self, plan: &TrainingPlan) {
        self.trained.extend(plan.trained.iter().flatten().map(|variable| variable.name.clone()));
    }

    fn step(&mut self, report: &StepReport) -> ControlFlow<()> {
        self.steps.push(*report);
        if Some(self.steps.len()) == self.most_steps { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

#[test]
fn an_epoch_is_the_mean_over_its_examples() {
    let (data, mut options) = (dataset(arrays(37)), by_label());
    (options.optimizer, options.batch_size) = (Optimizer::sgd().with_learning_rate(0.0), Some(16));
    let expected = model().evaluate(&data, &EvaluateOptions::new(objective())).unwrap();
    let epoch = model().trainer(&options).unwrap().fit(&data, Some(&data), &mut ()).unwrap()[0];
    assert_close(epoch.loss, expected.loss);
    assert_close(epoch.validation_loss.unwrap(), expected.loss);
    assert_eq!((epoch.examples, epoch.accuracy, epoch.validation_accuracy), (37, expected.accuracy, expected.accuracy));
}

#[test]
fn the_seed_alone_decides_the_order() {
    let trained = |threads, seed| {
        let (model, mut options) = (model_on(threads), by_label());
        (options.seed, options.epochs) = (seed, 2);
        let loss = model.train(&dataset(arrays(70)), &options).unwrap()[1].loss;
        (loss, model.variables().unwrap())
    };
    assert_eq!(trained(2, 5), trained(2, 5));
    assert_close(trained(2, 5).0, trained(1, 5).0);
    assert_ne!(trained(1, 5), trained(1, 6));
}

#[test]
fn an_observer_sees_each_step_and_can_stop() {
    for threads in [1, 2] {
        let (mut options, mut recorder) = (by_label(), Recorder { most_steps: Some(4), ..Recorder::default() });
        options.epochs = usize::MAX;
        let mut trainer = model_on(threads).trainer(&options).unwrap();
        let history = trainer.fit(&dataset(arrays(70)), None, &mut recorder).unwrap();
        assert_eq!(recorder.trained, ["hidden/kernel", "hidden/bias", "digit/kernel", "digit/bias"]);
        let steps: Vec<_> = recorder.steps.iter().map(|step| (step.epoch, step.step, step.so_far.examples)).collect();
        assert_eq!(steps, [(1, 1, 32), (1, 2, 64), (1, 3, 70), (2, 1, 32)]);
        assert_eq!(Vec::from_iter(history.iter().map(|epoch| epoch.examples)), [70, 32]);
    }
}

#[test]
fn a_trainer_keeps_the_optimizer_between_fits() {
    let (data, mut options) = (dataset(arrays(40)), by_label());
    options.shuffle = false;
    let (in_parts, at_once) = (model(), model());
    let mut trainer = in_parts.trainer(&options).unwrap();
    (0..2).for_each(|_| drop(trainer.fit(&data, None, &mut ()).unwrap()));
    options.epochs = 2;
    at_once.train(&data, &options).unwrap();
    assert_eq!(in_parts.variables(), at_once.variables());
}

#[test]
fn a_step_whose_loss_is_not_finite_changes_nothing() {
    let (mut pixels, labels) = arrays(40);
    let mut options = by_label();
    options.shuffle = false;
    let after_one_step = model();
    after_one_step.train(&dataset(arrays(32)), &options).unwrap();

    pixels.values_mut().unwrap()[35 * 64] = f32::INFINITY;
    let model = model();
    assert_refused(model.train(&dataset((pixels, labels)), &options), &["epoch 1, step 2", "loss is NaN", "row 35"]);
    assert_eq!(model.variables(), after_one_step.variables());
}

#[test]
fn a_last_update_that_overflows_is_an_error() {
    let mut options = by_label();
    options.optimizer = Optimizer::sgd().with_learning_rate(1e39);
    assert_refused(model().train(&dataset(arrays(8)), &options), &["hidden/kernel", "learning rate"]);
}

#[test]
fn bad_validation_data_is_refused_before_training() {
    let (model, validation) = (model(), dataset((arrays(4).0, arrays(3).1)));
    let before = model.variables();
    let outcome = model.trainer(&by_label()).unwrap().fit(&dataset(arrays(8)), Some(&validation), &mut ());
    assert_refused(outcome, &["validation", "4 rows"]);
    assert_eq!(model.variables(), before);
}

#[test]
fn wrong_settings_are_refused_without_data() {
    let refused = |change: &dyn Fn(&mut TrainOptions), naming| {
        let mut options = by_label();
        change(&mut options);
        assert_refused(model().trainer(&options), &[naming]);
    };
    refused(&|options| options.optimizer = Optimizer::sgd().with_learning_rate(f64::NAN), "learning rate");
    refused(&|options| options.optimizer = Optimizer::adam().with_momentum(0.9), "momentum");
    refused(&|options| options.signature = Some("fit".into()), "`serving_default`");
    refused(&|options| options.objective.as_mut().unwrap().prediction = Some("scores".into()), "`output_0`");
    refused(&|options| *options = TrainOptions::by_step("serving_default"), "no training step");
}

#[test]
fn a_saved_model_has_the_trained_variables() {
    let (folder, model) = (tempfile::tempdir().unwrap(), model());
    let (before, target) = (model.variables().unwrap(), folder.path().join("trained"));
    model.train(&dataset(arrays(8)), &by_label()).unwrap();
    assert_ne!(model.variables().unwrap(), before);
    model.save(&target).unwrap();
    assert_eq!(Model::load(&target).unwrap().variables(), model.variables());
    assert_eq!(model.save(&target).unwrap_err().code(), Code::AlreadyExists);
}
