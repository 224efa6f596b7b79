//! Contexts, their functions and their clusters.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_uchar, c_void};

use parking_lot::{Mutex, RwLock};
use ringstep::proto::FunctionDef;
use ringstep::{Context, ContextOptions, Device, ParallelDevice, Result};
use ringstep_tensor::{bail, error};

use crate::boundary::{Text, bytes, decode, given, items};
use crate::buffer::{TF_Buffer, write};
use crate::config::{Config, adopt};
use crate::devices::TF_DeviceList;
use crate::graph::TF_Function;
use crate::server::ServerDef;
use crate::status::{TF_Status, report};

pub type TFE_ContextDevicePlacementPolicy = c_int;

const SILENT: TFE_ContextDevicePlacementPolicy = 2;

#[derive(Default)]
pub struct TFE_ContextOptions {
    config: Config,
    is_async: bool,
}

pub struct TFE_Context {
    /// It is replaced when a cluster gives this process another name.
    runtime: RwLock<Context>,
    options: ContextOptions,
    functions: Mutex<BTreeSet<String>>,
    /// A custom device lives only as long as something holds it.
    pub(super) custom_devices: Mutex<Vec<Device>>,
}

fn start(options: &ContextOptions) -> Result<Context> {
    Context::new(options).inspect(adopt)
}

impl TFE_Context {
    pub(super) fn runtime(&self) -> Context {
        self.runtime.read().clone()
    }

    fn add_function(&self, function: FunctionDef) -> Result<()> {
        let name = function.signature.as_ref().map(|signature| signature.name.clone());
        self.runtime().add_function(function).map(|()| self.functions.lock().extend(name))
    }

    fn function(&self, name: &str) -> Result<ringstep_ops::HeldFunction> {
        self.runtime().library().find(name).ok_or_else(|| error!(NotFound, "there is no function named {name}"))
    }

    fn join(&self, server: &ServerDef) -> Result<()> {
        let (mut runtime, mut options) = (self.runtime(), self.options.clone());
        options.task = server.own_task()?;
        if !options.task.same_task(runtime.cpus()[0].parsed_name()) {
            if !self.custom_devices.lock().is_empty() {
                bail!(FailedPrecondition, "a context must join its cluster before it is given custom devices");
            }
            runtime = start(&options)?;
            self.functions.lock().iter().try_for_each(|name| runtime.add_function((*self.function(name)?).clone()))?;
        }
        server.cluster().connect(&runtime).map(|()| *self.runtime.write() = runtime)
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewContextOptions() -> Box<TFE_ContextOptions> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteContextOptions(options: Option<Box<TFE_ContextOptions>>) {
    drop(options);
}

/// It honours `device_count` for CPU and `intra_op_parallelism_threads`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetConfig(
    options: &mut TFE_ContextOptions,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    report(status, || decode(unsafe { bytes(proto, length) }, "ConfigProto").map(|config| options.config = config));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextOptionsSetAsync(options: &mut TFE_ContextOptions, is_async: c_uchar) {
    options.is_async = is_async != 0;
}

/// It changes nothing: inputs always move silently.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextOptionsSetDevicePlacementPolicy(
    _options: *mut TFE_ContextOptions,
    _policy: TFE_ContextDevicePlacementPolicy,
) {
}

/// It changes nothing: inputs always move silently.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextSetThreadLocalDevicePlacementPolicy(
    _context: *mut TFE_Context,
    _policy: TFE_ContextDevicePlacementPolicy,
) {
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextGetDevicePlacementPolicy(_context: *mut TFE_Context) -> TFE_ContextDevicePlacementPolicy {
    SILENT
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewContext(
    options: Option<&TFE_ContextOptions>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TFE_Context>> {
    report(status, || {
        let TFE_ContextOptions { config, is_async } = given(options, "options")?;
        let (mut options, (functions, custom_devices)) = (config.context_options(), Default::default());
        options.asynchronous = *is_async;
        Ok(Some(TFE_Context { runtime: start(&options)?.into(), options, functions, custom_devices }.into()))
    })
}

/// It waits for the ops that the calling thread has queued.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteContext(context: Option<Box<TFE_Context>>) {
    report(None, || context.map_or(Ok(()), |context| context.runtime().executor().wait()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextListDevices(
    context: Option<&TFE_Context>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_DeviceList>> {
    report(status, || Ok(TF_DeviceList::of(&given(context, "context")?.runtime())))
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextClearCaches(context: &TFE_Context) {
    context.runtime().forget_plans();
}

/// Connects to ringstep workers. If that renames this task, its variables are lost and its functions are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetServerDef(
    context: Option<&TFE_Context>,
    _keep_alive_seconds: c_int,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    report(status, || given(context, "context")?.join(&decode(unsafe { bytes(proto, length) }, "ServerDef")?));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextAddFunction(
    context: Option<&TFE_Context>,
    function: Option<&TF_Function>,
    status: Option<&mut TF_Status>,
) {
    report(status, || given(context, "context")?.add_function(given(function, "function")?.stored.clone()));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextAddFunctionDef(
    context: Option<&TFE_Context>,
    proto: *const c_char,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    let proto = unsafe { bytes(proto.cast(), length) };
    report(status, || given(context, "context")?.add_function(decode(proto, "FunctionDef")?));
}

/// It is refused once the context has a cluster.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextRemoveFunction(context: &TFE_Context, name: Text, status: Option<&mut TF_Status>) {
    let name = name.read();
    report(status, || context.runtime().remove_function(&name).map(|()| context.functions.lock().remove(&*name)));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextHasFunction(context: &TFE_Context, name: Text) -> c_uchar {
    context.function(&name.read()).is_ok().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextGetFunctionDef(
    context: &TFE_Context,
    name: Text,
    buffer: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    report(status, || write(buffer, &*context.function(&name.read())?));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextGetFunction(
    context: &TFE_Context,
    name: Text,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Function>> {
    report(status, || Ok(Some(TF_Function::new((*context.function(&name.read())?).clone()))))
}

/// Registers a parallel device over these components, under a full name such as
/// `/job:localhost/replica:0/task:0/device:CUSTOM:0`. TensorFlow has no such function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_RegisterParallelDevice(
    context: Option<&TFE_Context>,
    name: Text,
    components: *const Text,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        // SAFETY: the caller gives this many names.
        let (context, components) = (given(context, "context")?, unsafe { items(components, count) });
        let device = ParallelDevice::register(
            &context.runtime(),
            &name.read(),
            &Vec::from_iter(components.iter().map(Text::read)),
        )?;
        context.custom_devices.lock().push(Device::clone(&device));
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_IsCustomDevice(context: &TFE_Context, name: Text) -> bool {
    context.runtime().device(&name.read()).is_ok_and(|device| device.custom().is_some())
}
