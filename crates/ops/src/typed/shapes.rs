//! Shapes before anything runs, from the ops' own lowerings.
//!
//! Each node is lowered alone, once for each of a few sizes that stand in for every unknown one. A size that comes out
//! the same in all the probes that work is known. Small constants are carried along, so that shapes may be computed.

use std::sync::{Arc, OnceLock};

use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_ir::Type;
use ringstep_tensor::{DType, PartialShape, Result, Shape, Tensor};
use rustc_hash::FxHashMap;

use super::{TypedGraph, is_placeholder, is_variable};
use crate::edges::{data_inputs, needs_first};
use crate::{Attrs, Endpoint, Library, Lowering, Program, Region, Variable};

/// One that broadcasts and that slices cut short, and two, far apart, that most reshapes and strides divide.
const PROBES: [usize; 3] = [1, 120, 5040];
/// Larger constants are no shapes, and larger tensors of strings are not worth making.
const MAX_KNOWN_ELEMENTS: usize = 1 << 13;

/// What one probe says about a tensor.
#[derive(Clone)]
enum Fact {
    Known(Tensor),
    Typed(Type),
    /// A handle to a variable with a value of this type.
    Handle(Type),
}

/// By node, and then by probe: its outputs, if that probe worked.
#[derive(Default)]
pub(super) struct Probed(FxHashMap<usize, [Option<Vec<Fact>>; PROBES.len()]>);

impl Fact {
    fn shape(&self) -> Shape {
        match self {
            Self::Known(tensor) => tensor.shape().clone(),
            Self::Typed(ty) => ty.shape.clone(),
            Self::Handle(_) => Shape::scalar(),
        }
    }
}

/// The shapes that a node's attributes state for its outputs, or for its variable.
fn stated_shapes(node: &NodeDef) -> Option<Vec<PartialShape>> {
    let is_source = is_placeholder(node) || is_variable(node) || node.op.contains("feedDequeue");
    let names: &[_] = if is_source { &["shape", "shapes"] } else { &["_output_shapes"] };
    match names.iter().find_map(|name| node.attr_value(name))? {
        Value::Shape(shape) => Some(vec![shape.to_partial().ok()?]),
        Value::List(list) => list.shape.iter().map(|shape| shape.to_partial().ok()).collect(),
        _ => None,
    }
}

impl TypedGraph {
    /// What a placeholder admits; `None` for other nodes.
    pub fn placeholder_shape(&self, name: &str) -> Option<PartialShape> {
        stated_shapes(self.node(name).ok().filter(|node| is_placeholder(node))?)?.pop()
    }

    /// The shape of a tensor, as far as it follows from the shapes of placeholders, variables and constants.
    pub fn shape(&self, library: &Library, tensor: &Endpoint) -> Result<PartialShape> {
        self.dtype(tensor)?;
        let (root, mut probed) = (self.position(&tensor.node)?, self.probed.lock());
        let needs = |position| self.sources(position).filter(|source| !probed.0.contains_key(source));
        for position in needs_first(Some(root).filter(|root| !probed.0.contains_key(root)), needs) {
            let facts = std::array::from_fn(|probe| {
                self.lowered(library, position, probe, &probed).or_else(|| self.stated(position, PROBES[probe]))
            });
            probed.0.insert(position, facts);
        }
        let shapes: Vec<_> =
            probed.0[&root].iter().flatten().filter_map(|facts| facts.get(tensor.port)).map(Fact::shape).collect();
        if shapes.len() < 2 || shapes.iter().any(|shape| shape.rank() != shapes[0].rank()) {
            return Ok(PartialShape(None));
        }
        let agreed = |(axis, &size): (usize, &usize)| shapes.iter().all(|shape| shape[axis] == size).then_some(size);
        Ok(PartialShape(Some(shapes[0].iter().enumerate().map(agreed).collect())))
    }

    fn stated(&self, position: usize, unknown: usize) -> Option<Vec<Fact>> {
        let node = &self.graph.node[position];
        let fact = |(shape, &dtype): (PartialShape, &DType)| {
            let shape: Shape = shape.0?.iter().map(|size| size.unwrap_or(unknown)).collect();
            shape.check().ok()?;
            match (&node.op[..], node.attr_value("dtype")) {
                ("VarHandleOp", Some(&Value::Type(held))) => {
                    Some(Fact::Handle(Type::new(DType::from_number(held).ok()?, shape)))
                }
                _ => Some(Fact::Typed(Type::new(dtype, shape))),
            }
        };
        stated_shapes(node)?.into_iter().zip(self.dtypes[position].as_ref()?).map(fact).collect()
    }

    fn lowered(&self, library: &Library, position: usize, probe: usize, probed: &Probed) -> Option<Vec<Fact>> {
        let node = Some(&self.graph.node[position]).filter(|node| !is_placeholder(node))?;
        let fact = |input: &str| {
            let Endpoint { node, port } = input.into();
            probed.0.get(self.positions.get(&node)?)?[probe].as_ref()?.get(port).cloned()
        };
        let inputs: Vec<_> = data_inputs(node).map(fact).collect::<Option<_>>()?;
        lower_alone(library, node, inputs, self.dtypes[position].as_ref()?.len()).ok()?
    }
}

/// Appends what gives a value that fits `fact`. Slot 0 holds a number; `slots` gets what else must be there.
fn stand_in(program: &mut Program, fact: Fact, slots: &mut Vec<Option<Tensor>>) -> Result<usize> {
    let dtype = match &fact {
        Fact::Known(tensor) => tensor.dtype(),
        Fact::Typed(ty) => ty.dtype,
        Fact::Handle(_) => DType::Resource,
    };
    let held = match &fact {
        Fact::Handle(ty) => Some(Variable::handle_to("probe", Tensor::zeros(ty.dtype, &ty.shape)?)),
        Fact::Typed(ty) if !dtype.is_plain() && ty.count() <= MAX_KNOWN_ELEMENTS => {
            Some(Tensor::zeros(dtype, &ty.shape)?)
        }
        _ => None,
    };
    let source = held.map(|tensor| {
        slots.push(Some(tensor));
        slots.len() - 1
    });
    let outputs = program.push_lowering("a probe", &[source.unwrap_or(0)], &[dtype], move |cx| match &fact {
        Fact::Known(tensor) => cx.output_constant(tensor.clone()),
        // It is computed, so that a lowering that asks for its value is refused, and it takes no memory.
        Fact::Typed(ty) if source.is_none() => {
            let unknown = cx.input(0)?.square().cast(dtype).broadcast_to(&ty.shape)?;
            cx.output(unknown)
        }
        _ => cx.forward(0),
    })?;
    Ok(outputs.start)
}

fn observe(cx: &mut Lowering, index: usize, dtype: DType) -> Result<Option<Fact>> {
    if dtype == DType::Resource {
        return Ok(cx.variable_type(index)?.map(Fact::Handle));
    }
    let value = cx.input(index)?;
    let known = if value.count() <= MAX_KNOWN_ELEMENTS { value.known()? } else { None };
    Ok(Some(known.map_or(Fact::Typed(value.ty()), Fact::Known)))
}

fn lower_alone(library: &Library, node: &NodeDef, inputs: Vec<Fact>, outputs: usize) -> Result<Option<Vec<Fact>>> {
    if let ("Const", Some(Value::Tensor(stored))) = (&node.op[..], node.attr_value("value")) {
        let shape = stored.tensor_shape.as_ref().map_or(Ok(Shape::scalar()), |shape| shape.to_shape())?;
        return Ok(Some(vec![match shape.count() {
            ..=MAX_KNOWN_ELEMENTS => Fact::Known(Attrs::from_proto(&node.attr, &Attrs::default())?.get("value")?),
            _ => Fact::Typed(Type::new(DType::from_number(stored.dtype)?, shape)),
        }]));
    }
    // The dtypes of these inputs are never looked at.
    let mut program = Program::new(&vec![DType::F64; inputs.len() + 1]);
    let mut slots = vec![Some(Tensor::scalar(0f64))];
    let arguments = inputs.into_iter().map(|fact| stand_in(&mut program, fact, &mut slots));
    let arguments: Vec<_> = arguments.collect::<Result<_>>()?;

    let at = |node: &str, port| Endpoint { node: node.into(), port };
    let feeds: Vec<_> = (0..).map(|port| at("_inputs", port)).zip(program.dtypes_of(&arguments)).collect();
    let alone = NodeDef { input: feeds.iter().map(|(feed, _)| feed.to_string()).collect(), ..node.clone() };
    let graph =
        GraphDef { node: vec![NodeDef { name: "_inputs".into(), ..Default::default() }, alone], ..Default::default() };
    let fetches: Vec<_> = (0..outputs).map(|port| at(&node.name, port)).collect();
    let results = program.inline(&library.link(&graph, &feeds, &fetches, &[])?, &arguments)?;

    let (facts, dtypes) = (Arc::new(OnceLock::new()), program.dtypes_of(&results));
    let seen = facts.clone();
    program.push_lowering("the observer", &results, &[], move |cx| {
        let facts = dtypes.iter().enumerate().map(|(index, &dtype)| observe(cx, index, dtype));
        _ = seen.set(facts.collect::<Result<Option<Vec<_>>>>()?);
        Ok(())
    })?;
    slots.resize(program.dtypes().len(), None);
    Region::trace(&program, 0..program.instructions().len(), &slots, library)?;
    Ok(facts.get().cloned().flatten())
}
