//! Loops whose condition and body are built in graphs of their own. They become a `While` node and two functions.

use std::ffi::c_int;

use ringstep::Result;
use ringstep::proto::FunctionDef;
use ringstep::proto::attr_value::Value;
use ringstep_tensor::{Context, ensure};

use super::building::Argument;
use super::outline::Outline;
use super::{Port, TF_Graph, TF_Output, free_name};
use crate::boundary::{Text, fill, given, items};
use crate::status::{TF_Status, report, report_or};

#[repr(C)]
pub struct TF_WhileParams {
    pub ninputs: c_int,
    pub cond_graph: *mut TF_Graph,
    pub cond_inputs: *const TF_Output,
    pub cond_output: TF_Output,
    pub body_graph: *mut TF_Graph,
    pub body_inputs: *const TF_Output,
    pub body_outputs: *mut TF_Output,
    pub name: Text,
}

/// What a [`TF_WhileParams`] points into. Its `cond_graph` leads back here.
#[repr(C)]
struct OpenLoop {
    condition: Part,
    body: Part,
    outer: TF_Graph,
    initial: Vec<Port>,
    next: Vec<TF_Output>,
}

#[repr(C)]
struct Part {
    graph: TF_Graph,
    inputs: Vec<TF_Output>,
}

impl Part {
    fn new(role: &str, dtypes: &[i32]) -> Result<Self> {
        let (graph, mut inputs) = (TF_Graph::new(), Vec::new());
        for (index, &dtype) in dtypes.iter().enumerate() {
            let mut graph = graph.lock();
            let port =
                graph.build(format!("{role}_input{index}"), "Placeholder", &[], [("dtype", Value::Type(dtype))])?;
            inputs.push(graph.handle(port));
        }
        Ok(Self { graph, inputs })
    }

    fn function(&self, name: &str, results: &[TF_Output]) -> Result<FunctionDef> {
        let graph = self.graph.lock();
        let inputs = self.inputs.iter().map(|&input| graph.port(input)).collect::<Result<Vec<_>>>()?;
        let mut outline = Outline::of_all(&graph, &inputs)?;
        inputs.into_iter().try_for_each(|input| outline.argument(input))?;
        results.iter().try_for_each(|&result| outline.result(graph.port(result)?, None)).context(|| name)?;
        outline.finish(name, true)
    }
}

impl OpenLoop {
    fn open(outer: &TF_Graph, inputs: &[TF_Output]) -> Result<TF_WhileParams> {
        ensure!(!inputs.is_empty(), "a loop needs at least one input");
        let graph = outer.lock();
        let initial = inputs.iter().map(|&input| graph.port(input)).collect::<Result<Vec<_>>>()?;
        let dtypes = Vec::from_iter(initial.iter().map(|&port| graph.dtype_of(port)));
        let (condition, body) = (Part::new("cond", &dtypes)?, Part::new("body", &dtypes)?);
        let next = vec![TF_Output::default(); inputs.len()];
        let open = Box::leak(Box::new(Self { condition, body, outer: outer.clone(), initial, next }));
        Ok(TF_WhileParams {
            ninputs: inputs.len() as c_int,
            cond_inputs: open.condition.inputs.as_ptr(),
            body_graph: &raw mut open.body.graph,
            body_inputs: open.body.inputs.as_ptr(),
            body_outputs: open.next.as_mut_ptr(),
            cond_graph: std::ptr::from_mut(open).cast(),
            ..TF_WhileParams::NONE
        })
    }

    fn take(params: &TF_WhileParams) -> Option<Box<Self>> {
        // SAFETY: `open` leaked the loop that starts with this graph, and a loop is finished or aborted once.
        (!params.cond_graph.is_null()).then(|| unsafe { Box::from_raw(params.cond_graph.cast()) })
    }

    fn finish(self, params: &TF_WhileParams) -> Result<Vec<TF_Output>> {
        ensure!(params.name.is_given(), "the loop has no name");
        let condition = self.condition.function("while_cond", &[params.cond_output])?;
        let (body, mut graph) = (self.body.function("while_body", &self.next)?, self.outer.lock());
        for part in [&self.condition, &self.body] {
            graph.functions.add_all(part.graph.lock().functions.stored().clone())?;
        }
        let attrs = [("cond", graph.functions.add(condition)?), ("body", graph.functions.add(body)?)];
        let name = free_name(&params.name.read(), |name| graph.uses_prefix(name));
        let Port(position, _) =
            graph.build(format!("{name}/While"), "While", &[Argument::List(self.initial)], attrs)?;
        let exit = |index| {
            let port =
                graph.build(format!("{name}/Exit_{index}"), "Identity", &[Argument::One(Port(position, index))], [])?;
            Ok(graph.handle(port))
        };
        (0..self.next.len()).map(exit).collect()
    }
}

impl TF_WhileParams {
    const NONE: Self = Self {
        ninputs: 0,
        cond_graph: std::ptr::null_mut(),
        cond_inputs: std::ptr::null(),
        cond_output: TF_Output { oper: std::ptr::null_mut(), index: -1 },
        body_graph: std::ptr::null_mut(),
        body_inputs: std::ptr::null(),
        body_outputs: std::ptr::null_mut(),
        name: Text::NONE,
    };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWhile(
    graph: Option<&TF_Graph>,
    inputs: *const TF_Output,
    count: c_int,
    status: Option<&mut TF_Status>,
) -> TF_WhileParams {
    // SAFETY: the caller gives this many.
    report_or(status, TF_WhileParams::NONE, || OpenLoop::open(given(graph, "graph")?, unsafe { items(inputs, count) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishWhile(
    params: &TF_WhileParams,
    status: Option<&mut TF_Status>,
    outputs: *mut TF_Output,
) {
    let finish = || given(OpenLoop::take(params), "loop's graph")?.finish(params);
    // SAFETY: the caller gives room for one output for each input.
    report(status, || finish().map(|exits| unsafe { fill(outputs, exits.len(), exits) }));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_AbortWhile(params: &TF_WhileParams) {
    drop(OpenLoop::take(params));
}
