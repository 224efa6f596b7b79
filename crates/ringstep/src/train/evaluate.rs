//! Measuring a model without changing it.

use ringstep_ops::Variable;
use ringstep_runtime::PlanReport;
use ringstep_tensor::{Context, Result, bail};

use super::examples::{Examples, Purpose};
use super::infeed::Infeed;
use super::report::Totals;
use super::step::Step;
use super::{EvaluateOptions, Evaluation};
use crate::data::Dataset;
use crate::model::Model;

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

    /// The loss and accuracy on a dataset.
    pub fn evaluate(&self, data: &Dataset, options: &EvaluateOptions) -> Result<Evaluation> {
        self.evaluator(options)?.evaluate(data)
    }
}

impl Evaluator {
    /// The loss and accuracy on a dataset, with the current variables. None changes, whatever the signature does.
    pub fn evaluate(&self, data: &Dataset) -> Result<Evaluation> {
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
            let place = || format!("{}, {}", examples.data.title(), examples.place(rows.clone()));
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
