//! Entry points: the ways into a model's graph, linked to its variables.

use std::collections::BTreeSet;

use ringstep_format::SavedVariable;
use ringstep_ops::{Endpoint, OpDef, Program, Slot, describe_unsupported};
use ringstep_tensor::{Context, DType, Result, bail, error};

use super::startup::Constants;
use super::{Model, TensorInfo};
use crate::listed;

pub const SERVING: &str = "serving_default";
pub const TRAINING: &str = "training";
/// The signature that `ringstep.export` writes for a model with penalties: inference mode, with a [`PENALTY`].
pub const VALIDATION: &str = "validation";
/// An output of this name is added to the loss.
pub const PENALTY: &str = "regularization_loss";

/// A program that takes its `inputs` and then every variable of the model, and gives its `outputs` and then penalties.
pub struct Entry {
    /// What messages call it.
    pub title: String,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub program: Program,
}

impl Entry {
    /// Begins a program that takes this entry's inputs, `labels`, the variables and `state`, by calling this entry.
    ///
    /// Returns it with the slots of the variables and those of the results.
    pub fn extend(&self, labels: &[DType], state: &[DType]) -> Result<(Program, Vec<Slot>, Vec<Slot>)> {
        let (inputs, variables) = self.program.input_dtypes().split_at(self.inputs.len());
        let mut program = Program::new(&[inputs, labels, variables, state].concat());
        let variables: Vec<_> = (inputs.len() + labels.len()..).take(variables.len()).collect();
        let arguments: Vec<_> = (0..inputs.len()).chain(variables.iter().copied()).collect();
        let results = program.inline(&self.program, &arguments)?;
        Ok((program, variables, results))
    }

    /// Turns the output [`PENALTY`], if there is one, into a penalty.
    pub fn set_penalty_aside(&mut self) {
        let Some(at) = self.output(PENALTY) else { return };
        self.outputs.remove(at);
        let mut results = self.program.outputs().to_vec();
        results[at..].rotate_left(1);
        self.program.set_outputs(results);
    }

    /// The position of the output with this name.
    pub fn output(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|output| output.name == name)
    }

    pub fn output_names(&self) -> String {
        listed(self.outputs.iter().map(|output| &output.name))
    }
}

fn endpoints(tensors: &[TensorInfo]) -> Vec<Endpoint> {
    tensors.iter().map(|info| info.tensor.as_str().into()).collect()
}

fn handle_endpoints(saved: &SavedVariable) -> impl Iterator<Item = Endpoint> {
    saved.nodes.iter().map(|node| Endpoint { node: node.clone(), port: 0 })
}

impl Model {
    /// `serving_default`, or else the only signature.
    pub(crate) fn default_key(&self) -> Result<&str> {
        let keys: Vec<_> = self.file().signatures().keys().map(String::as_str).collect();
        match keys[..] {
            [] => bail!(NotFound, "the model has no signatures, so it can only be run by fetching tensors"),
            [only] => Ok(only),
            _ if keys.contains(&SERVING) => Ok(SERVING),
            _ => bail!(NotFound, "the model has no signature `{SERVING}`; choose one of {}", listed(keys)),
        }
    }

    /// The inputs and outputs of a signature.
    pub(super) fn tensors_of(&self, key: &str) -> Result<[Vec<TensorInfo>; 2]> {
        let signatures = self.file().signatures();
        let unknown = || error!(NotFound, "there is no signature `{key}`; the model has {}", listed(signatures.keys()));
        let signature = signatures.get(key).ok_or_else(unknown)?;
        Ok([&signature.inputs, &signature.outputs].map(|specs| specs.iter().map(TensorInfo::of).collect()))
    }

    pub(crate) fn entry(&self, key: &str) -> Result<Entry> {
        let [inputs, outputs] = self.tensors_of(key)?;
        self.entry_between(format!("signature `{key}`"), inputs, outputs, &[])
    }

    pub(super) fn entry_between(
        &self,
        title: String,
        inputs: Vec<TensorInfo>,
        mut outputs: Vec<TensorInfo>,
        targets: &[&str],
    ) -> Result<Entry> {
        let missing = self.missing_ops(&inputs, &outputs).context(|| &title)?;
        if !missing.is_empty() {
            bail!(Unimplemented, "{title} needs ops that are not supported: {}", describe_unsupported(&missing));
        }
        let program = self.link(&inputs, &endpoints(&outputs), targets).context(|| &title)?;
        outputs.iter_mut().zip(program.outputs()).for_each(|(output, &slot)| output.dtype = program.dtypes()[slot]);
        Ok(Entry { title, inputs, outputs, program })
    }

    /// The unsupported ops between `inputs` and `outputs`, and those of the init op.
    pub(super) fn missing_ops(&self, inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Result<BTreeSet<String>> {
        Ok(self.ops(inputs, outputs)?.into_iter().filter(|op| OpDef::find(op).is_none()).collect())
    }

    /// The ops between `inputs` and `outputs`, and those of the init op.
    pub(super) fn ops(&self, inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Result<BTreeSet<String>> {
        let mut feeds = endpoints(inputs);
        feeds.extend(self.file().variables().iter().flat_map(handle_endpoints));
        let mut fetches = endpoints(outputs);
        fetches.extend(self.init_ops().into_iter().map(Endpoint::from));
        self.0.context.library().ops_for(self.file().graph(), &feeds, &fetches)
    }

    /// The program that takes `inputs` and then one handle for each variable.
    pub(super) fn link(&self, inputs: &[TensorInfo], fetches: &[Endpoint], targets: &[&str]) -> Result<Program> {
        self.link_with(&self.started()?.constants, inputs, fetches, targets)
    }

    pub(super) fn link_with(
        &self,
        constants: &Constants,
        inputs: &[TensorInfo],
        fetches: &[Endpoint],
        targets: &[&str],
    ) -> Result<Program> {
        let graph = self.file().graph();
        let references = graph.node.iter().filter(|node| matches!(&node.op[..], "VariableV2" | "Variable"));
        let references: BTreeSet<_> = references.map(|node| &node.name).collect();
        let mut dtypes: Vec<_> = inputs.iter().map(|input| input.dtype).collect();
        let mut feeds: Vec<_> = endpoints(inputs).into_iter().zip(dtypes.clone()).collect();
        let mut arguments: Vec<Slot> = (0..inputs.len()).collect();
        for saved in self.file().variables() {
            let is_reference = saved.nodes.iter().any(|node| references.contains(node));
            let dtype = if is_reference { saved.value.dtype() } else { DType::Resource };
            feeds.extend(handle_endpoints(saved).map(|endpoint| (endpoint, dtype)));
            arguments.resize(feeds.len(), dtypes.len());
            dtypes.push(dtype);
        }
        let mut program = Program::new(&dtypes);
        for (endpoint, value) in constants.iter().cloned() {
            if feeds.iter().all(|(fed, _)| *fed != endpoint) {
                let dtype = value.dtype();
                arguments.extend(
                    program
                        .push_lowering(&endpoint.node, &[], &[dtype], move |cx| cx.output_constant(value.clone()))?,
                );
                feeds.push((endpoint, dtype));
            }
        }
        let results = program.inline(&self.0.context.library().link(graph, &feeds, fetches, targets)?, &arguments)?;
        program.set_outputs(results);
        Ok(program)
    }
}
