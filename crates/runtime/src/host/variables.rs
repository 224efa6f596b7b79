//! Making and destroying resource variables.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_ops::{Attrs, Variable};
use ringstep_tensor::{Result, Tensor, bail};
use rustc_hash::FxHashMap;

use crate::Device;

/// The shared name with which TensorFlow asks for a fresh variable each time.
pub(crate) const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// One device's named variables, by container and name. A destroyed one stays, without a value, while it has handles.
#[derive(Default)]
pub(super) struct Variables(Mutex<FxHashMap<(String, String), Arc<Variable>>>);

impl Variables {
    pub fn handle(&self, device: &Device, index: usize, attrs: &Attrs) -> Result<Tensor> {
        let (name, mut container): (String, String) = (attrs.get("shared_name")?, attrs.get("container")?);
        if name == ANONYMOUS {
            let name = Some(attrs.get::<String>("debug_name")?).filter(|name| !name.is_empty());
            let variable =
                Variable::new(name.unwrap_or_else(|| "without a name".into()), Some(attrs.get("dtype")?), index);
            return Ok(Tensor::resource(Arc::new(variable)));
        }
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

pub(super) fn destroy(handle: &Tensor, attrs: &Attrs) -> Result<Vec<Tensor>> {
    let variable = Variable::of(handle)?;
    // An anonymous variable belongs to its handles, and lives until the last one is dropped.
    let is_named = variable.fixed_dtype().is_none();
    if is_named && variable.replace(None).is_none() && !attrs.get::<bool>("ignore_lookup_error")? {
        bail!(NotFound, "there is no variable {}", variable.name());
    }
    Ok(Vec::new())
}
