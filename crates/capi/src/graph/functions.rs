//! Functions, and a graph's library of them.

use std::ffi::{CString, c_char, c_int, c_uchar, c_void};

use ringstep::Result;
use ringstep::proto::attr_value::Value;
use ringstep::proto::{FunctionDef, FunctionDefLibrary, GradientDef};
use ringstep_ops::{OpDef, OpSignature};
use ringstep_tensor::{bail, ensure, error};
use rustc_hash::FxHashMap;

use super::operation::is_reference;
use super::outline::Outline;
use super::{Port, TF_Graph, TF_Operation, TF_Output};
use crate::attrs::function_named;
use crate::boundary::{Text, bytes, c_string, decode, fill, given, items};
use crate::buffer::{TF_Buffer, write};
use crate::status::{TF_Status, report};

pub struct TF_Function {
    pub stored: FunctionDef,
    name: CString,
}

/// There are no options.
pub struct TF_FunctionOptions;

impl TF_Function {
    pub fn new(stored: FunctionDef) -> Box<Self> {
        Self { name: c_string(stored.name()), stored }.into()
    }
}

#[derive(Default)]
pub(super) struct Functions {
    stored: FunctionDefLibrary,
    positions: FxHashMap<String, usize>,
}

impl Functions {
    pub fn stored(&self) -> &FunctionDefLibrary {
        &self.stored
    }

    fn find(&self, name: &str) -> Option<&FunctionDef> {
        self.positions.get(name).map(|&position| &self.stored.function[position])
    }

    pub fn signature(&self, name: &str) -> Option<Result<OpSignature>> {
        self.find(name)?.signature.as_ref().map(OpSignature::from_proto)
    }

    /// Adds a function unless it is there, and returns the attribute that refers to it.
    pub fn add(&mut self, function: FunctionDef) -> Result<Value> {
        let name = function.name().to_owned();
        let is_free = OpDef::find(&name).is_none() && self.find(&name).is_none_or(|held| *held == function);
        ensure!(!name.is_empty() && is_free, "a function cannot be named {name:?}: the name is empty or taken");
        let reference = function_named(name.as_bytes());
        if *self.positions.entry(name).or_insert(self.stored.function.len()) == self.stored.function.len() {
            self.stored.function.push(function);
        }
        Ok(reference)
    }

    fn add_gradient(&mut self, pair: GradientDef) -> Result<()> {
        match self.stored.gradient.iter().find(|held| held.function_name == pair.function_name) {
            Some(held) => {
                ensure!(*held == pair, "{} already has the gradient {}", held.function_name, held.gradient_func)
            }
            None => self.stored.gradient.push(pair),
        }
        Ok(())
    }

    pub fn add_all(&mut self, library: FunctionDefLibrary) -> Result<()> {
        library.function.into_iter().try_for_each(|function| self.add(function).map(drop))?;
        library.gradient.into_iter().try_for_each(|pair| self.add_gradient(pair))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunctionWithControlOutputs(
    graph: Option<&TF_Graph>,
    name: Text,
    append_hash: c_uchar,
    num_operations: c_int,
    operations: *const *const TF_Operation,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    output_names: *const Text,
    num_controls: c_int,
    controls: *const *const TF_Operation,
    control_names: *const Text,
    _options: *const TF_FunctionOptions,
    description: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Function>> {
    // SAFETY: the caller gives arrays of these lengths, and names for all or for none.
    let (operations, [inputs, outputs], controls, [output_names, control_names]) = unsafe {
        let tensors = [items(inputs, num_inputs), items(outputs, num_outputs)];
        let names = [items(output_names, num_outputs), items(control_names, num_controls)];
        (items(operations, num_operations), tensors, items(controls, num_controls), names)
    };
    report(status, || {
        let graph = given(graph, "graph")?.lock();
        let port = |&tensor: &TF_Output| {
            let port @ Port(position, index) = graph.port(tensor)?;
            ensure!(!is_reference(graph[position].outputs[index]), "{} is a reference", graph.name_of(port));
            Ok(port)
        };
        let inputs = inputs.iter().map(port).collect::<Result<Vec<_>>>()?;
        let mut outline = match num_operations {
            -1 => Outline::of_all(&graph, &inputs)?,
            _ => Outline::new(&graph, operations.iter().map(|&own| graph.position_of(own)).collect::<Result<_>>()?)?,
        };
        inputs.into_iter().try_for_each(|input| outline.argument(input))?;
        for (index, output) in outputs.iter().enumerate() {
            outline.result(port(output)?, output_names.get(index).map(Text::read).as_deref())?;
        }
        for (index, &control) in controls.iter().enumerate() {
            outline.control_result(graph.position_of(control)?, control_names.get(index).map(Text::read).as_deref())?;
        }
        if let Some((outer, inner)) = outline.outer_controls().next() {
            let [outer, inner] = [outer, inner].map(|position| &graph[position].node.name);
            bail!(InvalidArgument, "{inner} waits for {outer}, which is not in the function's body");
        }
        outline.signature.description = description.read().into();
        Ok(Some(TF_Function::new(outline.finish(&name.read(), append_hash != 0)?)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunction(
    graph: Option<&TF_Graph>,
    name: Text,
    append_hash: c_uchar,
    num_operations: c_int,
    operations: *const *const TF_Operation,
    num_inputs: c_int,
    inputs: *const TF_Output,
    num_outputs: c_int,
    outputs: *const TF_Output,
    output_names: *const Text,
    options: *const TF_FunctionOptions,
    description: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Function>> {
    let (controls, names) = Default::default();
    // SAFETY: the caller gives the same arrays as that asks for.
    unsafe {
        TF_GraphToFunctionWithControlOutputs(
            graph,
            name,
            append_hash,
            num_operations,
            operations,
            num_inputs,
            inputs,
            num_outputs,
            outputs,
            output_names,
            0,
            controls,
            names,
            options,
            description,
            status,
        )
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphCopyFunction(
    graph: &TF_Graph,
    function: Option<&TF_Function>,
    gradient: Option<&TF_Function>,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let (function, functions) = (&given(function, "function")?.stored, &mut graph.lock().functions);
        functions.add(function.clone())?;
        let Some(TF_Function { stored: gradient, .. }) = gradient else { return Ok(()) };
        functions.add(gradient.clone())?;
        functions
            .add_gradient(GradientDef { function_name: function.name().into(), gradient_func: gradient.name().into() })
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphNumFunctions(graph: &TF_Graph) -> c_int {
    graph.lock().functions.stored.function.len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetFunctions(
    graph: &TF_Graph,
    functions: *mut *mut TF_Function,
    room: c_int,
    status: Option<&mut TF_Status>,
) -> c_int {
    let copy = |function: &FunctionDef| Box::into_raw(TF_Function::new(function.clone()));
    // SAFETY: the caller gives this much room.
    report(status, || Ok(unsafe { fill(functions, room, graph.lock().functions.stored.function.iter().map(copy)) }))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_FunctionName(function: &TF_Function) -> *const c_char {
    function.name.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_FunctionToFunctionDef(
    function: Option<&TF_Function>,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &given(function, "function")?.stored));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionImportFunctionDef(
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Function>> {
    // SAFETY: the caller gives this many bytes.
    report(status, || Ok(Some(TF_Function::new(decode(unsafe { bytes(proto, length) }, "FunctionDef")?))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionSetAttrValueProto(
    function: &mut TF_Function,
    name: Text,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    let proto = unsafe { bytes(proto, length) };
    report(status, || {
        decode(proto, "AttrValue").map(|value| _ = function.stored.attr.insert(name.read().into(), value))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_FunctionGetAttrValueProto(
    function: &TF_Function,
    name: Text,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    let absent = || error!(InvalidArgument, "the function has no attribute {}", name.read());
    report(status, || write(buffer, function.stored.attr.get(&*name.read()).ok_or_else(absent)?));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteFunction(function: Option<Box<TF_Function>>) {
    drop(function);
}
