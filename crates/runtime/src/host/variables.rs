//! Making and destroying variables.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_format::proto::NodeDef;
use ringstep_ops::{Attrs, Instruction, OpDef, Site, Variable, is_variable};
use ringstep_tensor::{DType, DeviceName, PartialShape, Result, Tensor, bail};
use rustc_hash::FxHashMap;

use crate::Device;
use crate::graph::Scope;

/// The shared name with which TensorFlow asks for a fresh variable each time.
pub(crate) const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// One device's named variables, by container and name. A destroyed one stays, without a value, while it has handles.
#[derive(Default)]
pub(super) struct Variables(Mutex<FxHashMap<(String, String), Arc<Variable>>>);

impl Variables {
    pub fn handle(&self, device: &Device, index: usize, attrs: &Attrs) -> Result<Tensor> {
        let name: String = attrs.get("shared_name")?;
        if name == ANONYMOUS {
            let name = Some(attrs.get::<String>("debug_name")?).filter(|name| !name.is_empty());
            let variable =
                Variable::new(name.unwrap_or_else(|| "without a name".into()), Some(attrs.get("dtype")?), index);
            return Ok(Tensor::resource(Arc::new(variable)));
        }
        self.named(device, index, attrs, name)
    }

    /// The handle of a reference variable, which belongs to its node unless it has a shared name.
    pub fn reference(&self, device: &Device, index: usize, node: &Instruction) -> Result<Tensor> {
        let name = Some(node.attrs.get::<String>("shared_name")?).filter(|name| !name.is_empty());
        self.named(device, index, &node.attrs, name.unwrap_or_else(|| format!("of {}", node.site.origin)))
    }

    fn named(&self, device: &Device, index: usize, attrs: &Attrs, name: String) -> Result<Tensor> {
        let mut container: String = attrs.get("container")?;
        if container.is_empty() {
            container = device.parsed_name().job.clone().unwrap_or_default();
        }
        let mut named = self.0.lock();
        if named.len() == named.capacity() {
            named.retain(|_, variable| Arc::strong_count(variable) > 1 || variable.ty().is_some());
        }
        let variable =
            named.entry((container, name)).or_insert_with_key(|(_, name)| Variable::new(name, None, index).into());
        Ok(Tensor::resource(variable.clone()))
    }
}

/// The handle that a node of a session's graph gives at every step, if it names a variable of this process.
pub(crate) fn lasting_handle(scope: &Scope, node: &NodeDef) -> Option<Tensor> {
    let is_plain = is_variable(node) && node.input.is_empty() && !node.attr.contains_key("_tpu_replicate");
    let op = OpDef::find(&node.op).filter(|_| is_plain)?;
    let mut attrs = Attrs::from_proto(&node.attr, &Attrs::default()).ok()?;
    op.signature().complete(&mut attrs).and_then(|()| op.signature().refuse_unknown(&attrs)).ok()?;
    let name = attrs.get::<String>("shared_name").ok().filter(|name| name != ANONYMOUS)?;
    // Another task may come to be the one that it asks for.
    let wanted = node.device.parse::<DeviceName>().ok().filter(|name| name.job.is_none() && name.task.is_none())?;
    let device = scope.device_of(&Site { device: Some(wanted.into()), ..Site::named(&node.name) });
    let own = device.resources()?;
    own.variables.named(&device, own.index, &attrs, name).ok()
}

/// An op's inputs, with the value of each reference variable in place of its handle.
pub(super) fn read_references(instruction: &Instruction, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let has_handles = inputs.iter().any(|input| input.dtype() == DType::Resource);
    let Some(op) = instruction.op().filter(|_| has_handles) else { return Ok(inputs) };
    let read = |(input, dtype): (Tensor, DType)| {
        if input.dtype() == dtype { Ok(input) } else { Variable::of(&input)?.read() }
    };
    inputs.into_iter().zip(op.signature().input_dtypes(&instruction.attrs)?).map(read).collect()
}

/// The same for an op that reads the elements, which may have to come from a GPU first.
pub(super) fn read_on_host(instruction: &Instruction, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let inputs = read_references(instruction, inputs)?;
    inputs.iter().try_for_each(Tensor::fetch).map(|()| inputs)
}

/// A reference variable of zeros that lives as long as its handles.
pub(super) fn temporary(device: usize, attrs: &Attrs) -> Result<Tensor> {
    let (dtype, shape) = (attrs.get("dtype")?, attrs.get::<PartialShape>("shape")?);
    let Some(shape) = shape.known() else { bail!(InvalidArgument, "the shape {shape} is not fully known") };
    let variable = Variable::new(attrs.get::<String>("var_name")?, Some(dtype), device);
    variable.replace(Some(Tensor::zeros(dtype, shape)?));
    Ok(Tensor::resource(Arc::new(variable)))
}

pub(super) fn destroy(handle: &Tensor, attrs: &Attrs) -> Result<Vec<Tensor>> {
    let variable = Variable::of(handle)?;
    // An anonymous variable belongs to its handles, and lives until the last one is dropped.
    let is_named = variable.fixed_dtype().is_none();
    if is_named && variable.replace(None).is_none() && !attrs.get::<bool>("ignore_lookup_error")? {
        bail!(NotFound, "there is no variable {}", variable.name());
    }
    Ok(Vec::new())
}
