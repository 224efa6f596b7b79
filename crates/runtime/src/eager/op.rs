//! Eager ops: building one, placing it, and running it.

use std::borrow::Cow;

use ringstep_ops::{Attr, Attrs};
use ringstep_tensor::{DType, Error, Result, Tensor, bail, ensure};
use ringstep_threads::Sequence;
use smallvec::SmallVec;

use super::kernel::{Kernel, is_call};
use super::parallel::PACK;
use crate::graph::Scope;
use crate::{Cancellation, Context, Device, TensorHandle, host};

/// The results of an op.
pub type Outputs = SmallVec<[TensorHandle; 2]>;

/// An op or function that is about to run. See [`Context::op`].
#[must_use]
pub struct Op<'a> {
    context: &'a Context,
    name: &'a str,
    attrs: Cow<'a, Attrs>,
    inputs: SmallVec<[&'a TensorHandle; 4]>,
    device: Option<&'a Device>,
    cancellation: Option<&'a Cancellation>,
    max_outputs: usize,
    /// Over how many replicas a function is partitioned, if not over the context's.
    pub(super) replicas: Option<usize>,
    /// Whether it is a share of an op on a parallel device that repeats a device.
    pub(super) is_aliased: bool,
}

impl Context {
    /// Starts a call of a TensorFlow op, or of a function of this context.
    ///
    /// Attributes have TensorFlow's names and defaults, and those that follow from the inputs need not be given.
    #[inline]
    pub fn op<'a>(&'a self, name: &'a str) -> Op<'a> {
        let (attrs, inputs) = Default::default();
        Op {
            context: self,
            name,
            attrs,
            inputs,
            device: None,
            cancellation: None,
            max_outputs: usize::MAX,
            replicas: None,
            is_aliased: false,
        }
    }
}

impl<'a> Op<'a> {
    /// Adds the next input. The tensors of a list argument are added one by one.
    #[inline]
    pub fn input(mut self, input: &'a TensorHandle) -> Self {
        self.inputs.push(input);
        self
    }

    /// Adds the next inputs.
    pub fn input_list(mut self, inputs: impl IntoIterator<Item = &'a TensorHandle>) -> Self {
        inputs.into_iter().for_each(|input| self.inputs.push(input));
        self
    }

    /// Sets an attribute.
    pub fn attr(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.attrs.to_mut().set(name, value);
        self
    }

    /// Replaces all of the attributes.
    #[inline]
    pub fn with_attrs(self, attrs: &'a Attrs) -> Self {
        Self { attrs: Cow::Borrowed(attrs), ..self }
    }

    /// Places the op. By default it runs on `CPU:0`; one with a variable as an input runs on the variable's device.
    #[inline]
    pub fn on(self, device: &'a Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Lets `cancellation` stop the op before it starts, between the stages of a function, or while it waits.
    pub fn under(self, cancellation: &'a Cancellation) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    /// Makes more than this many results an `Internal` error, for callers that have room for no more.
    pub fn max_outputs(self, max_outputs: usize) -> Self {
        Self { max_outputs, ..self }
    }

    /// The same op with other inputs, and not placed.
    pub fn with_inputs<'b>(&'b self, inputs: impl IntoIterator<Item = &'b TensorHandle>) -> Op<'b> {
        let fresh = self.context.op(self.name).input_list(inputs);
        Op {
            attrs: Cow::Borrowed(&self.attrs),
            cancellation: self.cancellation,
            replicas: self.replicas,
            is_aliased: self.is_aliased,
            ..fresh
        }
    }

    /// The context that it runs in.
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The name of the op or function.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The attributes that were set.
    pub fn attrs(&self) -> &Attrs {
        &self.attrs
    }

    /// The inputs.
    pub fn inputs(&self) -> &[&'a TensorHandle] {
        &self.inputs
    }

    /// What can stop it.
    pub fn cancellation(&self) -> Option<&'a Cancellation> {
        self.cancellation
    }

    /// Runs the op, or queues it, as the calling thread's executor does. An op on a custom device is never queued.
    pub fn run(&self) -> Result<Outputs> {
        self.run_on(self.context.executor().0.as_deref())
    }

    /// Runs the op before returning, whatever the calling thread's executor.
    pub fn run_now(&self) -> Result<Outputs> {
        self.run_on(None)
    }

    /// [Runs](Self::run) an op that has one result.
    pub fn run_one(&self) -> Result<TensorHandle> {
        let mut outputs = self.run()?;
        ensure!(outputs.len() == 1, "{} has {} results, not one", self.name, outputs.len());
        Ok(outputs.swap_remove(0))
    }

    fn run_on(&self, queue: Option<&Sequence<Error>>) -> Result<Outputs> {
        let first_resource = self.inputs.iter().copied().find(|input| input.dtype() == DType::Resource);
        let device = self.place(first_resource)?;
        let outputs = if let Some(custom) = device.custom() {
            // Queued ops may be about to change the variable.
            queue.filter(|_| first_resource.is_some()).map_or(Ok(()), Sequence::wait)?;
            custom.execute(device, self)?
        } else if self.inputs.iter().any(|input| input.device().custom().is_some()) {
            let copy_off = |&input: &&TensorHandle| match input.device().custom() {
                Some(custom) => custom.copy_off(input.device(), input),
                None => Ok(input.clone()),
            };
            let copies = self.inputs.iter().map(copy_off).collect::<Result<Vec<_>>>()?;
            self.with_inputs(&copies).on(device).run_on(queue)?
        } else if let Some(queue) = queue {
            self.submit(queue, device)?
        } else {
            self.run_at_once(device)?
        };
        if outputs.len() > self.max_outputs {
            bail!(Internal, "{} has {} results, but there is room for {}", self.name, outputs.len(), self.max_outputs);
        }
        Ok(outputs)
    }

    fn run_at_once(&self, device: &Device) -> Result<Outputs> {
        let (kernel, inputs, mut outputs) = (Kernel::of(self)?, values(self.inputs.iter().copied())?, Outputs::new());
        let Self { cancellation, is_aliased, .. } = *self;
        let scope = Scope { cancellation, is_aliased, fed: &inputs, ..Scope::of(self.context) };
        let mut deliver = |tensor| outputs.push(TensorHandle::local(self.context, device, tensor));
        if device.is_remote() || self.inputs.iter().any(|input| input.device().is_remote()) {
            kernel.call_on(&scope, device, &inputs)?.into_iter().for_each(deliver);
            return Ok(outputs);
        }
        scope.check_cancellation()?;
        match kernel.runner.shortcut(&inputs) {
            Some(result) => deliver(result?),
            None => kernel.runner.call_with(&Scope { device, ..scope }, inputs.iter().copied(), deliver)?,
        }
        Ok(outputs)
    }

    fn place(&self, first_resource: Option<&'a TensorHandle>) -> Result<&'a Device> {
        let mut customs = self.inputs.iter().map(|input| input.device()).filter(|device| device.custom().is_some());
        let first_custom = customs.next();
        // Packing joins tensors of different devices by its nature, and components may be custom devices.
        if let Some((first, second)) = first_custom.zip(customs.find(|&device| Some(device) != first_custom)) {
            ensure!(self.name == PACK, "{} has inputs on two custom devices, {first} and {second}", self.name);
        }
        match (self.device, first_custom, first_resource) {
            (Some(device), ..) if device.custom().is_some() => Ok(device),
            (None, Some(custom), _) => {
                bail!(Internal, "{} has an input on {custom}, and so must be placed explicitly", self.name)
            }
            (wanted, _, Some(resource)) => {
                // A handle that is still pending was made by an op that ran where its variable is.
                let home = if resource.is_ready() { resource.backing_device()? } else { resource.device() };
                // A function can use the variables of other tasks, so they do not draw it from the task it asks for.
                let wanted = wanted.or_else(|| (self.name == "RemoteCall").then(|| &self.context.cpus()[0]));
                let stays = |wanted: &&Device| {
                    let is_elsewhere = (wanted.is_remote() || home.is_remote()) && home.custom().is_none();
                    is_elsewhere && !wanted.parsed_name().same_task(home.parsed_name()) && is_call(self.name)
                };
                Ok(wanted.filter(stays).unwrap_or(home))
            }
            (device, ..) => Ok(device.unwrap_or(&self.context.cpus()[0])),
        }
    }

    fn submit(&self, queue: &Sequence<Error>, device: &Device) -> Result<Outputs> {
        let kernel = Kernel::of(self)?;
        let outputs: Outputs = kernel.output_dtypes().map(|dtype| TensorHandle::pending(dtype, device)).collect();
        let inputs: Vec<_> = self.inputs.iter().copied().cloned().collect();
        let (context, device, own, pending) =
            (self.context.clone(), device.clone(), self.cancellation.cloned(), outputs.clone());
        queue.submit(Box::new(move |permission, report| {
            let outcome = host::catching(|| {
                let cancellation = Cancellation::under(own.iter().chain([permission.map_err(Error::clone)?]));
                let fed = &values(&inputs)?;
                kernel.call_on(&Scope { cancellation: Some(&cancellation), fed, ..Scope::of(&context) }, &device, fed)
            });
            // Dropped first, so that whoever is woken does not find a variable's buffer still shared.
            drop(inputs);
            match outcome.inspect_err(|error| report(error.clone())) {
                Ok(results) => {
                    pending.iter().zip(results).for_each(|(handle, tensor)| handle.resolve(&context, Ok(tensor)))
                }
                Err(error) => pending.iter().for_each(|handle| handle.resolve(&context, Err(error.clone()))),
            }
        }))?;
        Ok(outputs)
    }
}

/// Waits for the values of tensors that are not on custom devices.
fn values<'a>(handles: impl IntoIterator<Item = &'a TensorHandle>) -> Result<SmallVec<[&'a Tensor; 4]>> {
    let mut values = SmallVec::new();
    for handle in handles {
        values.push(handle.tensor()?);
    }
    Ok(values)
}
