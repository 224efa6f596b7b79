//! Describing an operation, and adding it to its graph.

use std::ffi::{c_char, c_int, c_uchar, c_void};

use ringstep::Result;
use ringstep::proto::attr_value::Value;
use ringstep::proto::{AttrValue, NodeDef};
use ringstep_ops::ArgType;
use ringstep_tensor::{Context, ensure, error};

use super::{Graph, Port, TF_Graph, TF_Operation, TF_Output, describe};
use crate::attrs::{self, list};
use crate::boundary::{Text, bytes, decode, given, items};
use crate::status::{TF_Status, report};
use crate::tensor::{TF_DataType, TF_Tensor};

/// What is given for one input argument.
pub(super) enum Argument<T> {
    One(T),
    List(Vec<T>),
}

pub struct TF_OperationDescription {
    graph: TF_Graph,
    node: NodeDef,
    arguments: Vec<Argument<TF_Output>>,
    controls: Vec<*const TF_Operation>,
    colocations: Vec<*const TF_Operation>,
}

impl Graph {
    /// Gives a node its inputs, and the attributes that follow from them.
    fn connect(&self, node: &mut NodeDef, arguments: &[Argument<Port>]) -> Result<()> {
        let declared = &self.signature(&node.op).map_err(|cause| error!(InvalidArgument, "{cause}"))?.inputs;
        ensure!(arguments.len() == declared.len(), "it takes {} inputs, not {}", declared.len(), arguments.len());
        for (arg, argument) in declared.iter().zip(arguments) {
            let ports = match argument {
                Argument::One(port) => std::slice::from_ref(port),
                Argument::List(ports) => ports,
            };
            let kind = if arg.is_list() { "a list" } else { "one tensor" };
            ensure!(matches!(argument, Argument::List(_)) == arg.is_list(), "the input {} must be {kind}", arg.name);
            let mut dtypes = ports.iter().map(|&port| self.dtype_of(port));
            let typed = match &arg.ty {
                ArgType::Attr(name) => dtypes.next().map(|dtype| (name, Value::Type(dtype))),
                ArgType::List(name) => Some((name, list(|list| list.r#type.extend(dtypes)))),
                ArgType::Fixed(_) => None,
            };
            for (name, value) in
                typed.into_iter().chain(arg.length.iter().map(|name| (name, Value::I(ports.len() as i64))))
            {
                node.attr.entry(name.clone()).or_insert(AttrValue { value: Some(value) });
            }
            node.input.extend(ports.iter().map(|&port| self.name_of(port).into()));
        }
        Ok(())
    }

    /// Adds a node of this library's own making, and returns its first output.
    pub(super) fn build(
        &mut self,
        name: String,
        op: &str,
        arguments: &[Argument<Port>],
        attrs: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<Port> {
        let attr = attrs.into_iter().map(|(name, value)| (name.into(), AttrValue { value: Some(value) })).collect();
        let mut node = NodeDef { name, op: op.into(), attr, ..NodeDef::default() };
        self.connect(&mut node, arguments)?;
        Ok(Port(self.add(vec![node], false)?, 0))
    }
}

impl TF_OperationDescription {
    fn set(&mut self, name: Text, value: Value) {
        self.node.attr.insert(name.read().into(), AttrValue { value: Some(value) });
    }

    fn finish(self) -> Result<*mut TF_Operation> {
        let (mut graph, mut node) = (self.graph.lock(), self.node);
        let resolve = |argument: &Argument<TF_Output>| match argument {
            Argument::One(tensor) => graph.port(*tensor).map(Argument::One),
            Argument::List(tensors) => {
                tensors.iter().map(|&tensor| graph.port(tensor)).collect::<Result<_>>().map(Argument::List)
            }
        };
        let arguments = self.arguments.iter().map(resolve).collect::<Result<Vec<_>>>();
        arguments.and_then(|arguments| graph.connect(&mut node, &arguments)).context(|| describe(&node))?;
        let marked = |mark: &str, operations: &[*const TF_Operation]| -> Result<Vec<String>> {
            operations
                .iter()
                .map(|&other| Ok(format!("{mark}{}", graph[graph.position_of(other)?].node.name)))
                .collect()
        };
        node.input.extend(marked("^", &self.controls)?);
        if !self.colocations.is_empty() {
            let groups = marked("loc:@", &self.colocations)?.into_iter().map(String::into_bytes);
            node.attr.insert("_class".into(), AttrValue { value: Some(list(|list| list.s.extend(groups))) });
        }
        let position = graph.add(vec![node], true)?;
        Ok(graph[position].pointer())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewOperation(graph: &TF_Graph, op: Text, name: Text) -> Box<TF_OperationDescription> {
    let node = NodeDef { name: name.read().into(), op: op.read().into(), ..NodeDef::default() };
    let (arguments, controls, colocations) = Default::default();
    TF_OperationDescription { graph: graph.clone(), node, arguments, controls, colocations }.into()
}

/// It checks names, types and the kinds of attributes. Shapes, and whether the op is supported, are checked by a step.
#[unsafe(no_mangle)]
pub extern "C" fn TF_FinishOperation(
    description: Option<Box<TF_OperationDescription>>,
    status: Option<&mut TF_Status>,
) -> *mut TF_Operation {
    report(status, || given(description, "description")?.finish())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetDevice(description: &mut TF_OperationDescription, device: Text) {
    description.node.device = device.read().into();
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_AddInput(description: &mut TF_OperationDescription, input: TF_Output) {
    description.arguments.push(Argument::One(input));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInputList(
    description: &mut TF_OperationDescription,
    inputs: *const TF_Output,
    count: c_int,
) {
    // SAFETY: the caller gives this many.
    description.arguments.push(Argument::List(unsafe { items(inputs, count) }.into()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_AddControlInput(description: &mut TF_OperationDescription, input: *const TF_Operation) {
    description.controls.extend((!description.controls.contains(&input)).then_some(input));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ColocateWith(description: &mut TF_OperationDescription, other: *const TF_Operation) {
    description.colocations.push(other);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrString(
    description: &mut TF_OperationDescription,
    name: Text,
    value: *const c_void,
    length: usize,
) {
    // SAFETY: the caller gives this many bytes.
    description.set(name, Value::S(unsafe { bytes(value, length) }.into()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrStringList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const *const c_void,
    lengths: *const usize,
    count: c_int,
) {
    // SAFETY: the caller gives this many strings, of these lengths.
    description.set(name, unsafe { attrs::string_list(values, lengths, count) });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrInt(description: &mut TF_OperationDescription, name: Text, value: i64) {
    description.set(name, Value::I(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrIntList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const i64,
    count: c_int,
) {
    // SAFETY: the caller gives this many.
    description.set(name, list(|list| list.i.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrFloat(description: &mut TF_OperationDescription, name: Text, value: f32) {
    description.set(name, Value::F(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloatList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const f32,
    count: c_int,
) {
    // SAFETY: the caller gives this many.
    description.set(name, list(|list| list.f.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrBool(description: &mut TF_OperationDescription, name: Text, value: c_uchar) {
    description.set(name, Value::B(value != 0));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBoolList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const c_uchar,
    count: c_int,
) {
    // SAFETY: the caller gives this many.
    description.set(name, attrs::booleans(unsafe { items(values, count) }));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrType(description: &mut TF_OperationDescription, name: Text, value: TF_DataType) {
    description.set(name, Value::Type(value));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTypeList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const TF_DataType,
    count: c_int,
) {
    // SAFETY: the caller gives this many.
    description.set(name, list(|list| list.r#type.extend(unsafe { items(values, count) })));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrPlaceholder(description: &mut TF_OperationDescription, name: Text, placeholder: Text) {
    description.set(name, Value::Placeholder(placeholder.read().into()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFuncName(
    description: &mut TF_OperationDescription,
    name: Text,
    function: *const c_char,
    length: usize,
) {
    // SAFETY: the caller gives this many bytes.
    description.set(name, attrs::function_named(unsafe { bytes(function.cast(), length) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShape(
    description: &mut TF_OperationDescription,
    name: Text,
    dims: *const i64,
    num_dims: c_int,
) {
    // SAFETY: the caller gives this many sizes.
    description.set(name, Value::Shape(unsafe { attrs::shape(dims, num_dims) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShapeList(
    description: &mut TF_OperationDescription,
    name: Text,
    dims: *const *const i64,
    num_dims: *const c_int,
    count: c_int,
) {
    // SAFETY: the caller gives this many shapes, of these ranks.
    description.set(name, unsafe { attrs::shape_list(dims, num_dims, count) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProto(
    description: &mut TF_OperationDescription,
    name: Text,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    let proto = unsafe { bytes(proto, length) };
    report(status, || decode(proto, "TensorShapeProto").map(|shape| description.set(name, Value::Shape(shape))));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProtoList(
    description: &mut TF_OperationDescription,
    name: Text,
    protos: *const *const c_void,
    lengths: *const usize,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many messages, of these lengths.
        let protos = unsafe { attrs::strings(protos, lengths, count) };
        let shapes = protos.iter().map(|proto| decode(proto, "TensorShapeProto")).collect::<Result<_>>();
        shapes.map(|shapes| description.set(name, list(|list| list.shape = shapes)))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetAttrTensor(
    description: &mut TF_OperationDescription,
    name: Text,
    value: Option<&TF_Tensor>,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        given(value, "tensor")?.to_proto().map(|tensor| description.set(name, Value::Tensor(tensor.into())))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorList(
    description: &mut TF_OperationDescription,
    name: Text,
    values: *const *mut TF_Tensor,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many tensors.
        let tensors = unsafe { items(values, count).iter().map(|value| given(value.as_ref(), "tensor")?.to_proto()) };
        tensors.collect::<Result<_>>().map(|tensors| description.set(name, list(|list| list.tensor = tensors)))
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrValueProto(
    description: &mut TF_OperationDescription,
    name: Text,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    let proto = unsafe { bytes(proto, length) };
    report(status, || {
        decode(proto, "AttrValue").map(|value| _ = description.node.attr.insert(name.read().into(), value))
    });
}
