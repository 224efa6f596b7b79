//! Measuring a model without changing it.

use ringstep_ops::Variable;
use ringstep_runtime::PlanReport;
use ringstep_tensor::{Context, Result, bail};

use super::examples::{Examples, Purpose};
use super::fingerprint::{Fingerprint, hash_of_model};
use super::infeed::Infeed;
use super::members::Members;
use super::report::Totals;
use super::step::Step;
use super::{EvaluateOptions, Evaluation};
use crate::data::Dataset;
use crate::model::{Entry, Model};

/// Measures a model's loss and accuracy, and keeps what it compiled for the next time.
pub struct Evaluator {
    pub(super) model: Model,
    pub(super) step: Step,
    pub(super) batch_size: Option<usize>,
}

impl Model {
    /// Prepares evaluation. Whatever can be refused without the data, such as unsupported ops, is refused here.
    pub fn evaluator(&self, options: &EvaluateOptions) -> Result<Evaluator> {
        let entry = options.signature.as_ref().map_or_else(|| self.penalized_serving_entry(), |key| self.entry(key))?;
        let step = Step::by_label(self, entry, &options.objective, None)?;
        Ok(Evaluator { model: self.clone(), step, batch_size: options.batch_size })
    }

    /// Refuses a job whose members differ in what they compute from files, since each reads only its own rows.
    pub(crate) fn check_same_pass(&self, data: &Dataset, entry: &Entry, batch_size: Option<usize>) -> Result<()> {
        if self.context().process_count() == 1 {
            return Ok(());
        }
        let own = Fingerprint::default().with(&serde_json::json!({
            "model": hash_of_model(self.file())?,
            "data": data.fingerprint()?,
            "signature": entry.title,
            "batch_size": batch_size,
        }));
        Members::of(self.context().processes().as_deref()).check_same("run", &own)
    }

    /// The loss and accuracy on a dataset.
    pub fn evaluate(&self, data: &Dataset, options: &EvaluateOptions) -> Result<Evaluation> {
        self.evaluator(options)?.evaluate(data)
    }
}

impl Evaluator {
    /// The loss and accuracy on a dataset, with the current variables. None changes, whatever the signature does.
    pub fn evaluate(&self, data: &Dataset) -> Result<Evaluation> {
        self.model.check_same_pass(data, &self.step.entry, self.batch_size)?;
        self.measure(&Examples::new(data, &self.step, &self.model.names(), Purpose::Evaluation(self.batch_size))?)
    }

    /// The plans that were compiled so far.
    pub fn plans(&self) -> Result<Vec<PlanReport>> {
        self.step.function.explain()
    }

    pub(super) fn measure(&self, examples: &Examples) -> Result<Evaluation> {
        // Stand-ins share the variables' memory until something writes to them.
        let variables = self.model.variables()?;
        let stand_ins: Vec<_> =
            variables.iter().map(|(name, value)| Variable::handle_to(name, value.clone())).collect();
        let mut arguments = [examples.blank_batch(), stand_ins.clone()].concat();
        let (mut totals, mut outputs) = (Totals::default(), Vec::new());
        let function = &self.step.function;
        Infeed::once(&examples.loaded, examples.batching, function, &mut arguments, |arguments, rows| {
            let place = || format!("{}, {}", examples.data.title(), examples.loaded.span(rows.clone()));
            function.call_into(arguments, &mut outputs).context(place)?;
            let loss = totals.add(&outputs, rows.len())?;
            if !loss.is_finite() {
                let cause = examples.non_finite_place(&self.step).map(|place| format!("; {place}"));
                bail!(InvalidArgument, "{}: the loss is {loss}{}", place(), cause.unwrap_or_default());
            }
            for (stand_in, (_, value)) in stand_ins.iter().zip(&variables) {
                Variable::of(stand_in)?.replace(Some(value.clone()));
            }
            Ok(())
        })?;
        Ok(totals.means())
    }
}
