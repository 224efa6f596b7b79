//! Brings the tensors that a custom gradient uses to the node that it belongs to.
//!
//! Such a tensor may be used by nothing else, or belong to a function further out. So the node takes it as an input,
//! and the calls in between pass it on.

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{ArgDef, CapturedTensor, FunctionDef, NodeDef};
use ringstep_format::{CustomGradient, ModelFile};
use ringstep_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::edges::{callees, data_inputs, producer};
use crate::typed::light_attrs;
use crate::{Attrs, Endpoint, OpDef, OpSignature};

/// The most functions that one tensor is passed through.
const MAX_VISITS: usize = 64;

pub(crate) type Functions = FxHashMap<String, crate::HeldFunction>;

pub(crate) fn gradient_name(node: &NodeDef) -> Option<&str> {
    if let Value::S(name) = node.attr_value("_gradient_op_type")? { str::from_utf8(name).ok() } else { None }
}

/// Whether it is a variable or a constant of the graph, and no tensor of a function.
pub(super) fn is_outermost(tensor: &CapturedTensor) -> bool {
    tensor.concrete_function.is_empty()
}

/// The handles and constants that a model's custom gradients use, by node.
pub(crate) fn outermost(file: &ModelFile, handles: &[Tensor]) -> Vec<(String, Tensor)> {
    let captures = file.custom_gradients().iter().flat_map(|gradient| &gradient.captures);
    let used: FxHashSet<_> = captures.filter(|tensor| is_outermost(tensor)).map(|tensor| &tensor.name).collect();
    let value = |node: &NodeDef| match node.attr_value("value") {
        Some(Value::Tensor(value)) => value.to_tensor().ok(),
        _ => Some(handles[file.variables().iter().position(|saved| saved.nodes.contains(&node.name))?].clone()),
    };
    let nodes = file.graph().node.iter().filter(|node| used.contains(&node.name));
    nodes.filter_map(|node| Some((node.name.clone(), value(node)?))).collect()
}

/// Whether an `IdentityN` with this gradient is a `_CustomGradient` as it stands.
pub(crate) fn takes_no_inputs(gradient: &CustomGradient) -> bool {
    gradient.captures.iter().all(is_outermost)
}

/// Turns each other `IdentityN` whose gradient has all its tensors within reach into one. That copies its function.
pub(crate) fn attach(functions: &mut Functions, gradients: &FxHashMap<String, CustomGradient>) {
    let mut sites = nodes(functions, |node| gradients.get(gradient_name(node)?).filter(|_| node.op == "IdentityN"));
    sites.retain(|(_, gradient)| !takes_no_inputs(gradient));
    sites.sort_by(|a, b| a.0.cmp(&b.0));
    for (site, gradient) in sites {
        if let Some(inputs) = reach_all(functions, &site, gradient) {
            let node = node_mut(functions, &site);
            node.op = "_CustomGradient".into();
            inputs.into_iter().for_each(|input| add_input(node, input));
        }
    }
}

/// A function's name, and the position of one of its nodes.
type Site = (String, usize);

fn nodes<T>(functions: &Functions, select: impl Fn(&NodeDef) -> Option<T>) -> Vec<(Site, T)> {
    let all =
        functions.iter().flat_map(|(name, function)| function.node_def.iter().zip(0..).map(move |node| (name, node)));
    all.filter_map(|(name, (node, at))| select(node).map(|found| ((name.clone(), at), found))).collect()
}

fn function_mut<'a>(functions: &'a mut Functions, name: &str) -> &'a mut FunctionDef {
    functions.get_mut(name).expect("a site is in a function").make_mut()
}

fn node_mut<'a>(functions: &'a mut Functions, (function, at): &Site) -> &'a mut NodeDef {
    &mut function_mut(functions, function).node_def[*at]
}

fn add_input(node: &mut NodeDef, input: String) {
    node.input.insert(data_inputs(node).count(), input);
}

fn reach_all(functions: &mut Functions, site: &Site, gradient: &CustomGradient) -> Option<Vec<String>> {
    let arguments = &functions.get(&gradient.function)?.signature.as_ref()?.input_arg;
    let dtypes: Vec<_> =
        arguments[arguments.len().checked_sub(gradient.captures.len())?..].iter().map(|arg| arg.r#type).collect();
    let tensors = gradient.captures.iter().zip(dtypes).filter(|(tensor, _)| !is_outermost(tensor));
    tensors.map(|(tensor, dtype)| reach(functions, site, tensor, dtype, &mut { MAX_VISITS })).collect()
}

/// What the node at `site` can call the tensor.
fn reach(
    functions: &mut Functions,
    site: &Site,
    tensor: &CapturedTensor,
    dtype: i32,
    visits: &mut usize,
) -> Option<String> {
    *visits = visits.checked_sub(1)?;
    let own = &site.0;
    if *own == tensor.concrete_function {
        return local_name(functions, site, &tensor.name[..].into());
    }
    let calls = nodes(functions, |node| callees(node).any(|name| name == own).then(|| node.op.clone()));
    let outer: Vec<_> =
        calls.iter().map(|(call, _)| reach(functions, call, tensor, dtype, visits)).collect::<Option<_>>()?;

    let function = &functions[own];
    let signature = function.signature.as_ref()?;
    let passed_as = |(((caller, at), op), name): (&(Site, String), &String)| {
        let inputs =
            data_inputs(&functions[caller].node_def[*at]).skip(usize::from(op.ends_with("If") || op.ends_with("Case")));
        let position = Vec::from_iter(inputs).iter().rposition(|input| input == name)?;
        let argument = &signature.input_arg.get(position)?.name;
        let stays = !op.ends_with("While") || function.ret.get(&signature.output_arg.get(position)?.name)? == argument;
        stays.then_some(argument)
    };
    let passed: Vec<_> = calls.iter().zip(&outer).map(passed_as).collect();
    if let Some(argument) = passed.first()?.filter(|_| passed.iter().all(|other| *other == passed[0])) {
        return Some(argument.clone());
    }
    calls.iter().all(|(_, op)| op == own || op.ends_with("PartitionedCall")).then_some(())?;
    let name = format!("_captured_{}", signature.input_arg.len());
    let argument = ArgDef { name: name.clone(), r#type: dtype, ..ArgDef::default() };
    function_mut(functions, own).signature.as_mut()?.input_arg.push(argument);
    for ((call, _), input) in calls.iter().zip(outer) {
        let node = node_mut(functions, call);
        add_input(node, input);
        // It follows from the inputs.
        node.attr.remove("Tin");
    }
    Some(name)
}

/// A tensor of the site's own function as an input, unless it is computed from the site's node.
fn local_name(functions: &Functions, (function, at): &Site, tensor: &Endpoint) -> Option<String> {
    let body = &functions[function].node_def;
    let by_name: FxHashMap<_, _> = body.iter().map(|node| (&node.name[..], node)).collect();
    let Some(&source) = by_name.get(&tensor.node[..]) else {
        let mut arguments = functions[function].signature.iter().flat_map(|signature| &signature.input_arg);
        return arguments.any(|argument| argument.name == tensor.node).then(|| tensor.node.clone());
    };
    let (mut pending, mut seen) = (vec![source], FxHashSet::from_iter([&source.name[..]]));
    while let Some(node) = pending.pop() {
        let sources = node.input.iter().map(|input| producer(input));
        pending.extend(sources.filter(|&name| seen.insert(name)).filter_map(|name| by_name.get(name)));
    }
    (!seen.contains(&body[*at].name[..])).then_some(())?;

    let signature = match OpDef::find(&source.op) {
        Some(op) => op.signature(),
        None => &OpSignature::from_proto(functions.get(&source.op)?.signature.as_ref()?).ok()?,
    };
    let (mut attrs, mut port) = (light_attrs(source, &Attrs::default()).ok()?, tensor.port);
    signature.add_defaults(&mut attrs);
    for output in &signature.outputs {
        match port.checked_sub(output.dtypes(&attrs).ok()?.len()) {
            Some(rest) => port = rest,
            None => return Some(format!("{}:{}:{port}", source.name, output.name)),
        }
    }
    None
}
