//! Operations, their types and their edges.

use std::borrow::Cow;
use std::ffi::{CString, c_char, c_int};
use std::sync::Weak;

use parking_lot::Mutex;
use ringstep::Result;
use ringstep::proto::NodeDef;
use ringstep::proto::attr_value::Value;
use ringstep_ops::{ArgDef, ArgType, OpSignature};
use ringstep_tensor::{bail, ensure, error};

use super::{Edge, Graph, Port};
use crate::attrs::describe;
use crate::boundary::{Text, c_string, fill, given};
use crate::buffer::{TF_Buffer, write};
use crate::status::{TF_Status, report, report_or};
use crate::tensor::TF_DataType;

/// What a reference adds to the number of its type.
const REFERENCE: TF_DataType = 100;
/// The most tensors in one list argument.
const MAX_LIST: i64 = 1 << 20;

pub struct TF_Operation {
    pub(super) graph: Weak<Mutex<Graph>>,
    pub(super) position: usize,
    /// It has every declared attribute.
    pub node: NodeDef,
    pub(super) signature: Cow<'static, OpSignature>,
    pub(super) inputs: Vec<TF_DataType>,
    pub(super) outputs: Vec<TF_DataType>,
    /// Whether the program made it itself, so that the strings in it are the program's own.
    pub(super) is_built_by_caller: bool,
    /// Its name, op and device.
    texts: [CString; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TF_Output {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Input {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

pub fn is_reference(dtype: TF_DataType) -> bool {
    dtype > REFERENCE
}

pub fn value_type(dtype: TF_DataType) -> TF_DataType {
    dtype % REFERENCE
}

/// The type of each tensor of an argument.
pub(super) fn types_of(arg: &ArgDef, node: &NodeDef) -> Result<Vec<TF_DataType>> {
    let unknown =
        |name: &str| error!(InvalidArgument, "the attribute {name} does not give the tensors of {}", arg.name);
    let mut types = match &arg.ty {
        ArgType::Fixed(dtype) => vec![*dtype as TF_DataType],
        ArgType::Attr(name) | ArgType::List(name) => match node.attr_value(name) {
            Some(Value::Type(dtype)) => vec![*dtype],
            Some(Value::List(list)) => list.r#type.clone(),
            _ => return Err(unknown(name)),
        },
    };
    if let Some(name) = &arg.length {
        let Some(&Value::I(length @ 0..=MAX_LIST)) = node.attr_value(name) else { return Err(unknown(name)) };
        types.truncate(1);
        types = types.repeat(length as usize);
    }
    types.iter_mut().filter(|_| arg.is_ref).for_each(|dtype| *dtype = value_type(*dtype) + REFERENCE);
    Ok(types)
}

impl TF_Operation {
    pub(super) fn new(
        graph: Weak<Mutex<Graph>>,
        position: usize,
        mut node: NodeDef,
        signature: Cow<'static, OpSignature>,
        is_built_by_caller: bool,
    ) -> Result<Self> {
        for declared in &signature.attrs {
            let name = &declared.name;
            match (node.attr_value(name), &declared.default) {
                (Some(Value::Placeholder(_)), _) => {}
                (Some(value), _) => {
                    let (kind, count) = describe(value);
                    let fits = kind.is_none_or(|kind| kind == declared.kind) && count.is_some() == declared.is_list;
                    ensure!(fits, "the attribute {name} has a value of the wrong kind");
                }
                (None, Some(default)) => _ = node.attr.insert(name.clone(), default.to_proto()),
                (None, None) => bail!(InvalidArgument, "the attribute {name} has no value"),
            }
        }
        let types = |args: &[ArgDef]| -> Result<Vec<TF_DataType>> {
            Ok(args.iter().map(|arg| types_of(arg, &node)).collect::<Result<Vec<_>>>()?.concat())
        };
        let (inputs, outputs) = (types(&signature.inputs)?, types(&signature.outputs)?);
        let texts = [&node.name, &node.op, &node.device].map(|text| c_string(text));
        Ok(Self { graph, position, node, signature, inputs, outputs, is_built_by_caller, texts })
    }

    /// The operation that C points to.
    pub(super) fn at<'a>(operation: *const Self) -> Result<&'a Self> {
        // SAFETY: every such pointer came from `pointer`, and C uses it only while its graph lives.
        given(unsafe { operation.as_ref() }, "operation")
    }

    pub(super) fn pointer(&self) -> *mut Self {
        std::ptr::from_ref(self).cast_mut()
    }

    /// What `pick` makes of each edge that arrives, or of each that leaves.
    fn edges<T>(&self, leaving: bool, pick: impl Fn(&Graph, Edge) -> Option<T>) -> Vec<T> {
        let Some(graph) = self.graph.upgrade() else { return Vec::new() };
        let graph = graph.lock();
        let edges = if leaving { &graph.readers } else { &graph.sources };
        edges[self.position].iter().filter_map(|&edge| pick(&graph, edge)).collect()
    }

    fn data_inputs(&self) -> Vec<TF_Output> {
        self.edges(false, |graph, edge| Some(graph.handle(Port(edge.other, edge.ports?.0))))
    }

    fn controls(&self, leaving: bool) -> Vec<*mut Self> {
        self.edges(leaving, |graph, edge| edge.ports.is_none().then(|| graph[edge.other].pointer()))
    }

    fn list_length(&self, args: &[ArgDef], name: Text) -> Result<c_int> {
        let (name, op) = (name.read(), &self.node.op);
        let arg =
            args.iter().find(|arg| arg.name == name).ok_or_else(|| error!(InvalidArgument, "{op} has no {name}"))?;
        Ok(types_of(arg, &self.node)?.len() as c_int)
    }
}

fn consumers(TF_Output { oper, index }: TF_Output) -> Vec<TF_Input> {
    let consumer = |graph: &Graph, edge: Edge| {
        let (_, input) = edge.ports.filter(|&(output, _)| output as c_int == index)?;
        Some(TF_Input { oper: graph[edge.other].pointer(), index: input as c_int })
    };
    TF_Operation::at(oper).map_or(Vec::new(), |operation| operation.edges(true, consumer))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationName(operation: &TF_Operation) -> *const c_char {
    operation.texts[0].as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationOpType(operation: &TF_Operation) -> *const c_char {
    operation.texts[1].as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationDevice(operation: &TF_Operation) -> *const c_char {
    operation.texts[2].as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumOutputs(operation: &TF_Operation) -> c_int {
    operation.outputs.len() as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumInputs(operation: &TF_Operation) -> c_int {
    operation.inputs.len() as c_int
}

/// It is 0 for an output that does not exist.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationOutputType(output: TF_Output) -> TF_DataType {
    TF_Operation::at(output.oper).ok().and_then(|own| own.outputs.get(output.index as usize).copied()).unwrap_or(0)
}

/// It is 0 for an input that does not exist.
#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationInputType(input: TF_Input) -> TF_DataType {
    TF_Operation::at(input.oper).ok().and_then(|own| own.inputs.get(input.index as usize).copied()).unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationOutputListLength(
    operation: &TF_Operation,
    name: Text,
    status: Option<&mut TF_Status>,
) -> c_int {
    report_or(status, -1, || operation.list_length(&operation.signature.outputs, name))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationInputListLength(
    operation: &TF_Operation,
    name: Text,
    status: Option<&mut TF_Status>,
) -> c_int {
    report_or(status, -1, || operation.list_length(&operation.signature.inputs, name))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationInput(input: TF_Input) -> TF_Output {
    let found = TF_Operation::at(input.oper).ok().and_then(|own| own.data_inputs().get(input.index as usize).copied());
    found.unwrap_or(TF_Output { index: -1, ..TF_Output::default() })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationAllInputs(operation: &TF_Operation, inputs: *mut TF_Output, room: c_int) {
    // SAFETY: the caller gives this much room.
    unsafe { fill(inputs, room, operation.data_inputs()) };
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationOutputNumConsumers(output: TF_Output) -> c_int {
    consumers(output).len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputConsumers(output: TF_Output, found: *mut TF_Input, room: c_int) -> c_int {
    // SAFETY: the caller gives this much room.
    unsafe { fill_and_count(found, room, consumers(output)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumControlInputs(operation: &TF_Operation) -> c_int {
    operation.controls(false).len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlInputs(
    operation: &TF_Operation,
    found: *mut *mut TF_Operation,
    room: c_int,
) -> c_int {
    // SAFETY: the caller gives this much room.
    unsafe { fill_and_count(found, room, operation.controls(false)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationNumControlOutputs(operation: &TF_Operation) -> c_int {
    operation.controls(true).len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlOutputs(
    operation: &TF_Operation,
    found: *mut *mut TF_Operation,
    room: c_int,
) -> c_int {
    // SAFETY: the caller gives this much room.
    unsafe { fill_and_count(found, room, operation.controls(true)) }
}

/// As [`fill`], but it returns how many values there are.
unsafe fn fill_and_count<T>(start: *mut T, room: c_int, values: Vec<T>) -> c_int {
    let count = values.len() as c_int;
    // SAFETY: as the caller promises.
    unsafe { fill(start, room, values) };
    count
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_OperationToNodeDef(
    operation: &TF_Operation,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &operation.node));
}
