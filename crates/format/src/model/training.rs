//! Finding the training-mode function that legacy Keras (tf-keras) saves beside its signatures.

use ringstep_tensor::{Context, DType, PartialShape, Result, bail, ensure, error};

use super::TensorSpec;
use super::objects::{Id, Objects, ROOT};
use super::restore::function;
use super::variables::Handles;
use crate::proto::saved_object::Kind as Object;
use crate::proto::structured_value::Kind;
use crate::proto::{GraphDef, SavedConcreteFunction, SavedFunction, StructuredValue, TensorSpecProto};

/// A legacy Keras model's call with `training=True`, and the penalties that Keras adds to the loss.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainingTrace {
    /// The function's name in the graph's library.
    pub function: String,
    /// Its leading arguments, named as in the serving signature. Each `tensor` is the argument's name in the function.
    pub inputs: Vec<TensorSpec>,
    /// The top-level node to pass for each remaining argument.
    pub captures: Vec<String>,
    /// How many of the leading results are the model's outputs. The rest are activity penalties.
    pub outputs: usize,
    /// The weight penalties: a function and its captures, each giving one scalar.
    pub penalties: Vec<(String, Vec<String>)>,
}

pub fn find(objects: &Objects, handles: &Handles, graph: &GraphDef) -> Result<Option<TrainingTrace>> {
    let Some(call) = objects.child(ROOT, "call_and_return_all_conditional_losses") else { return Ok(None) };
    Finder { objects, handles, graph }.trace(call).map(Some).context(|| "the model's training function")
}

struct Finder<'a> {
    objects: &'a Objects<'a>,
    handles: &'a Handles,
    graph: &'a GraphDef,
}

impl<'a> Finder<'a> {
    fn trace(&self, call: Id) -> Result<TrainingTrace> {
        let (name, trace) = self.training_variant(call)?;
        let captures = self.captures(trace)?;
        let signature = function(self.graph, name).and_then(|function| function.signature.as_ref());
        let arguments = &signature.ok_or_else(|| error!(DataLoss, "`{name}` is not in the library"))?.input_arg;
        let specs = tensor_specs(trace.canonicalized_input_signature.as_ref())?;
        ensure!(specs.len() + captures.len() == arguments.len(), "`{name}` has arguments that nothing describes");

        // The serving signature is made from this function, which takes the same inputs under their public names.
        let serving = self.objects.child(ROOT, "_default_save_signature").and_then(|id| self.variants(id).next());
        let public = serving.and_then(|(_, serving)| tensor_specs(serving.canonicalized_input_signature.as_ref()).ok());
        let public = public.filter(|public| public.len() == specs.len()).unwrap_or_else(|| specs.clone());
        let inputs = specs.iter().zip(public).zip(arguments).map(|((spec, public), argument)| {
            let shape = spec.shape.as_ref().map_or(Ok(PartialShape(None)), |shape| shape.to_partial())?;
            let dtype = DType::from_number(spec.dtype)?;
            Ok(TensorSpec { name: public.name.clone(), tensor: argument.name.clone(), dtype, shape })
        });
        let [outputs, _activity_penalties] = elements(trace.output_signature.as_ref()) else {
            bail!(DataLoss, "`{name}` does not return outputs and penalties");
        };
        let penalties = self.objects.list(ROOT, "regularization_losses").into_iter().flatten().map(|id| {
            let (name, penalty) =
                self.variants(id).next().ok_or_else(|| error!(DataLoss, "a penalty was not traced"))?;
            Ok((name.to_owned(), self.captures(penalty)?))
        });
        Ok(TrainingTrace {
            function: name.to_owned(),
            inputs: inputs.collect::<Result<_>>()?,
            captures,
            outputs: tensor_specs(Some(outputs))?.len(),
            penalties: penalties.collect::<Result<_>>()?,
        })
    }

    fn saved_function(&self, id: Id) -> Option<&'a SavedFunction> {
        match self.objects.kind(id)? {
            Object::Function(function) => Some(function),
            _ => None,
        }
    }

    /// The traces of a function, one for each combination of arguments that it was called with.
    fn variants(&self, id: Id) -> impl Iterator<Item = (&'a str, &'a SavedConcreteFunction)> {
        let names = self.saved_function(id).into_iter().flat_map(|function| &function.concrete_functions);
        names.filter_map(|name| Some((name.as_str(), self.objects.concrete_function(name)?)))
    }

    fn training_variant(&self, call: Id) -> Result<(&'a str, &'a SavedConcreteFunction)> {
        let position = self.saved_function(call).and_then(training_position);
        let flag = |trace: &SavedConcreteFunction| {
            let [positional, keywords] = elements(trace.canonicalized_input_signature.as_ref()) else { return None };
            match field(keywords, "training").or_else(|| elements(Some(positional)).get(position?))?.kind {
                Some(Kind::BoolValue(training)) => Some(training),
                _ => None,
            }
        };
        // A model that behaves the same in both modes may have no `training` argument.
        let with = |wanted| self.variants(call).find(|(_, trace)| flag(trace) == wanted);
        let modeless = || with(None).filter(|_| with(Some(false)).is_none());
        with(Some(true)).or_else(modeless).ok_or_else(|| error!(NotFound, "it was not traced with training=True"))
    }

    fn captures(&self, trace: &SavedConcreteFunction) -> Result<Vec<String>> {
        let node = |&id: &Id| {
            let node = match self.objects.kind(id) {
                Some(Object::Constant(constant)) => Some(constant.operation.as_str()),
                Some(Object::Variable(_)) => self.handles.get(&id).map(String::as_str),
                _ => self.objects.captured_as(id).first().copied(),
            };
            node.map(str::to_owned).ok_or_else(|| error!(Unimplemented, "it uses object {id}, which no signature uses"))
        };
        trace.bound_inputs.iter().map(node).collect()
    }
}

fn training_position(function: &SavedFunction) -> Option<usize> {
    let spec = function.function_spec.as_ref()?;
    let names = elements(field(spec.fullargspec.as_ref()?, "args")).iter().skip(spec.is_method.into());
    names.into_iter().position(|name| matches!(&name.kind, Some(Kind::StringValue(name)) if name == "training"))
}

/// The items of a list or tuple.
pub fn elements(value: Option<&StructuredValue>) -> &[StructuredValue] {
    match value.and_then(|value| value.kind.as_ref()) {
        Some(Kind::ListValue(items) | Kind::TupleValue(items)) => &items.values,
        _ => &[],
    }
}

/// An item of a dictionary or named tuple.
fn field<'a>(value: &'a StructuredValue, key: &str) -> Option<&'a StructuredValue> {
    match value.kind.as_ref()? {
        Kind::DictValue(dict) => dict.fields.get(key),
        Kind::NamedTupleValue(tuple) => tuple.values.iter().find(|pair| pair.key == key)?.value.as_ref(),
        _ => None,
    }
}

/// The tensors in a nest, in the order of `tf.nest.flatten`.
fn tensor_specs(nest: Option<&StructuredValue>) -> Result<Vec<&TensorSpecProto>> {
    let children: Vec<_> = match nest.and_then(|nest| nest.kind.as_ref()) {
        Some(Kind::TensorSpecValue(spec)) => return Ok(vec![spec]),
        Some(Kind::TypeSpecValue(spec)) => bail!(Unimplemented, "a {} is not supported", spec.type_spec_class_name),
        Some(Kind::DictValue(dict)) => dict.fields.values().collect(),
        Some(Kind::NamedTupleValue(tuple)) => tuple.values.iter().flat_map(|pair| &pair.value).collect(),
        _ => elements(nest).iter().collect(),
    };
    let specs: Result<Vec<_>> = children.into_iter().map(|child| tensor_specs(Some(child))).collect();
    Ok(specs?.concat())
}
