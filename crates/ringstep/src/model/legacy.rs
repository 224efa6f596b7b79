//! The training behaviour and penalties that legacy Keras saves beside its signatures.

use ringstep_format::TrainingTrace;
use ringstep_ops::{Endpoint, FunctionRef, Program, Slot};
use ringstep_tensor::{Context, Result, ensure};

use super::entry::{PENALTY, VALIDATION};
use super::{Entry, Model, TensorInfo};

impl Model {
    fn trace(&self) -> Result<Option<TrainingTrace>> {
        self.file().training_trace().context(|| "name a signature to use in place of what legacy Keras saved")
    }

    /// The model's call with `training=True`, with its penalties, if it is a legacy Keras model.
    pub(crate) fn legacy_training_entry(&self) -> Result<Option<Entry>> {
        let Some(trace) = self.trace()? else { return Ok(None) };
        let inputs: Vec<_> = trace.inputs.iter().map(TensorInfo::of).collect();
        let mut dtypes: Vec<_> = inputs.iter().map(|input| input.dtype).collect();
        dtypes.extend(self.link(&[], &[], &[])?.input_dtypes());
        let mut program = Program::new(&dtypes);
        let (arguments, variables) = (Vec::from_iter(0..inputs.len()), Vec::from_iter(inputs.len()..dtypes.len()));
        let mut results = self.call(&mut program, &trace.function, &arguments, &trace.captures, &variables)?;
        results.extend(self.penalties(&mut program, &trace, &variables)?);
        program.set_outputs(results);
        let outputs = self.entry(self.default_key()?)?.outputs;
        // The trace's results have no names, so only a single one can be matched to the signature's.
        ensure!(
            trace.outputs == 1 && outputs.len() == 1,
            "a legacy Keras model with several outputs can be trained only through a signature; name one"
        );
        Ok(Some(Entry { title: "the model's training=True trace".into(), inputs, outputs, program }))
    }

    /// Inference mode with the model's penalties, which Keras also adds when it evaluates.
    pub(crate) fn penalized_serving_entry(&self) -> Result<Entry> {
        if self.tensors_of(VALIDATION).is_ok_and(|[_, outputs]| outputs.iter().any(|output| output.name == PENALTY)) {
            return self.entry(VALIDATION);
        }
        let entry = self.entry(self.default_key()?)?;
        let Some(trace) = self.trace()? else { return Ok(entry) };
        let (mut program, variables, mut results) = entry.extend(&[], &[])?;
        results.extend(self.penalties(&mut program, &trace, &variables)?);
        program.set_outputs(results);
        Ok(Entry { program, ..entry })
    }

    fn penalties(&self, program: &mut Program, trace: &TrainingTrace, variables: &[Slot]) -> Result<Vec<Slot>> {
        let calls = trace.penalties.iter().map(|(name, captures)| self.call(program, name, &[], captures, variables));
        Ok(calls.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Appends a call of a library function on `arguments` and then the top-level nodes in `captures`.
    fn call(
        &self,
        program: &mut Program,
        function: &str,
        arguments: &[Slot],
        captures: &[String],
        variables: &[Slot],
    ) -> Result<Vec<Slot>> {
        let captures: Vec<Endpoint> = captures.iter().map(|node| node.as_str().into()).collect();
        let captured = program.inline(&self.link(&[], &captures, &[])?, variables)?;
        let callee = self.0.context.library().instantiate(&FunctionRef::named(function))?;
        program.inline(&callee, &[arguments, &captured].concat()).context(|| format!("function {function}"))
    }
}
