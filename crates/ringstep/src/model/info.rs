//! What a model holds, for people and programs to read.

use std::collections::BTreeMap;

use ringstep_format::TensorSpec;
use ringstep_ops::{Endpoint, touches_files};
use ringstep_tensor::{Context, DType, PartialShape, Result};
use serde::{Serialize, Serializer};

use super::Model;

/// An input or output.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name that callers use.
    pub name: String,
    /// The tensor in the graph, as `node:0`.
    pub tensor: String,
    /// The type of its elements.
    #[serde(serialize_with = "dtype_name")]
    pub dtype: DType,
    /// Its shape, as far as the model says.
    #[serde(serialize_with = "sizes")]
    pub shape: PartialShape,
}

/// One way to call a model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// What the caller gives.
    pub inputs: Vec<TensorInfo>,
    /// What the caller gets.
    pub outputs: Vec<TensorInfo>,
    /// The op types that it needs and that are not supported.
    pub missing_ops: Vec<String>,
    /// The op types in it, or in the model's init op, that read or write files.
    pub file_ops: Vec<String>,
}

/// A variable, without its value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct VariableInfo {
    /// A name such as `dense/kernel`. Two variables may have the same one.
    pub name: String,
    /// The type of its elements.
    #[serde(serialize_with = "dtype_name")]
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// Whether it was saved as trainable.
    pub trainable: bool,
}

/// What [`Model::inspect`] finds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The signatures, by key.
    pub signatures: BTreeMap<String, SignatureInfo>,
    /// For a model without signatures, the nodes that it ends in and the placeholders that those need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<SignatureInfo>,
    /// The variables, in the model's order.
    pub variables: Vec<VariableInfo>,
    /// Every op type that is missing above.
    pub missing_ops: Vec<String>,
    /// The columns that training filled each input from.
    pub columns: BTreeMap<String, Vec<String>>,
    /// The label that training used.
    pub label: Option<String>,
    /// The class names that training met, in the order of the model's scores.
    pub classes: Vec<String>,
}

fn dtype_name<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    dtype.name().serialize(serializer)
}

fn sizes<S: Serializer>(shape: &PartialShape, serializer: S) -> Result<S::Ok, S::Error> {
    shape.0.serialize(serializer)
}

impl TensorInfo {
    pub(super) fn of(spec: &TensorSpec) -> Self {
        Self { name: spec.name.clone(), tensor: spec.tensor.clone(), dtype: spec.dtype, shape: spec.shape.clone() }
    }

    /// A tensor of any shape, which callers know by its name in the graph.
    pub(crate) fn named(name: &str, dtype: DType) -> Self {
        Self { name: name.into(), tensor: Endpoint::from(name).to_string(), dtype, shape: PartialShape(None) }
    }

    /// The size of the last axis, if it is known and is not that of the batch.
    pub(crate) fn width(&self) -> Option<usize> {
        match self.shape.0.as_deref()? {
            [] | [_] => Some(1),
            [.., last] => *last,
        }
    }
}

impl VariableInfo {
    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Model {
    /// Describes the model without running any of it.
    pub fn inspect(&self) -> Result<ModelInfo> {
        let describe = |[inputs, outputs]: [Vec<TensorInfo>; 2]| -> Result<_> {
            let missing_ops = self.missing_ops(&inputs, &outputs)?.into_iter().collect();
            let file_ops = self.ops(&inputs, &outputs)?.into_iter().filter(|op| touches_files(op)).collect();
            Ok(SignatureInfo { inputs, outputs, missing_ops, file_ops })
        };
        let mut signatures = BTreeMap::new();
        for key in self.signature_keys() {
            signatures.insert(key.into(), describe(self.tensors_of(key)?).context(|| format!("signature `{key}`"))?);
        }
        let graph = signatures.is_empty().then(|| describe(self.cut(&[], &self.final_nodes())?)).transpose()?;
        let mut missing_ops: Vec<_> =
            signatures.values().chain(&graph).flat_map(|signature| signature.missing_ops.clone()).collect();
        missing_ops.sort();
        missing_ops.dedup();
        let names = self.names();
        Ok(ModelInfo {
            signatures,
            graph,
            variables: (0..self.handles().len()).map(|index| self.variable_info(index)).collect(),
            missing_ops,
            columns: names
                .inputs
                .iter()
                .filter(|stored| !stored.columns.is_empty())
                .map(|stored| (stored.input.clone(), stored.columns.clone()))
                .collect(),
            label: names.label().map(Into::into),
            classes: self.classes(),
        })
    }

    pub(crate) fn variable_info(&self, index: usize) -> VariableInfo {
        let saved = &self.file().variables()[index];
        let (dtype, shape) = (saved.value.dtype(), saved.value.shape().to_vec());
        VariableInfo { name: saved.name.clone(), dtype, shape, trainable: saved.trainable }
    }
}
