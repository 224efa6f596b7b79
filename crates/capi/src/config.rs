//! The fields of `ConfigProto` and `RunOptions` that have a meaning here.

use std::collections::BTreeMap;
use std::ffi::{c_uchar, c_uint, c_void};
use std::sync::Once;
use std::time::Duration;

use ringstep::proto::Message;
use ringstep::{Context, ContextOptions, Result};
use ringstep_tensor::bail;

use crate::boundary::{Text, bytes, decode};
use crate::buffer::TF_Buffer;
use crate::status::{TF_Status, report};

#[derive(Clone, PartialEq, Message)]
pub struct Config {
    #[prost(btree_map = "string, int32", tag = "1")]
    device_count: BTreeMap<String, i32>,
    #[prost(int32, tag = "2")]
    intra_op_parallelism_threads: i32,
    #[prost(int64, tag = "11")]
    operation_timeout_in_ms: i64,
}

#[derive(Message)]
struct RunOptions {
    #[prost(int32, tag = "1")]
    trace_level: i32,
    #[prost(int64, tag = "2")]
    timeout_in_ms: i64,
}

#[derive(Default)]
pub struct TF_SessionOptions {
    config: Config,
    target: String,
}

impl Config {
    pub fn cpu_devices(&self) -> Option<usize> {
        self.device_count.get("CPU").map(|&count| count.max(0) as usize)
    }

    pub fn threads(&self) -> Option<usize> {
        let positive = |count: i32| (count > 0).then_some(count as usize);
        let from_environment = || positive(std::env::var("TF_NUM_INTRAOP_THREADS").ok()?.parse().ok()?);
        positive(self.intra_op_parallelism_threads).or_else(from_environment)
    }

    pub fn context_options(&self) -> ContextOptions {
        let mut options = ContextOptions::default();
        (options.cpu_devices, options.threads) = (self.cpu_devices(), self.threads());
        options
    }

    /// How long a step with these `RunOptions` may take.
    pub fn timeout(&self, run_options: Option<&TF_Buffer>) -> Result<Option<Duration>> {
        let own = run_options.map(|buffer| decode::<RunOptions>(buffer.bytes(), "RunOptions")).transpose()?;
        let limits = own.map(|own| own.timeout_in_ms).into_iter().chain([self.operation_timeout_in_ms]);
        Ok(limits.filter(|&limit| limit > 0).map(|limit| Duration::from_millis(limit as u64)).next())
    }
}

impl TF_SessionOptions {
    pub fn config(options: Option<&Self>) -> Result<Config> {
        match options {
            Some(Self { target, .. }) if !target.is_empty() => {
                bail!(Unimplemented, "a session cannot have the target {target}; eager contexts reach workers")
            }
            _ => Ok(options.map(|options| options.config.clone()).unwrap_or_default()),
        }
    }
}

/// Gives a context what C programs expect: it may touch the files that they name, and it outlives a `fork`.
pub fn adopt(context: &Context) {
    extern "C" fn in_child() {
        ringstep::after_fork();
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler only counts, and the library is never unloaded.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    context.allow_named_paths([]);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewSessionOptions() -> Box<TF_SessionOptions> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteSessionOptions(options: Option<Box<TF_SessionOptions>>) {
    drop(options);
}

/// Only the empty target makes a session.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetTarget(options: &mut TF_SessionOptions, target: Text) {
    options.target = target.read().into();
}

/// It honours `device_count` for CPU, `intra_op_parallelism_threads` and `operation_timeout_in_ms`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetConfig(
    options: &mut TF_SessionOptions,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    // SAFETY: the caller gives this many bytes.
    report(status, || decode(unsafe { bytes(proto, length) }, "ConfigProto").map(|config| options.config = config));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateConfig(_xla: c_uchar, _gpu_growth: c_uchar, cpu_devices: c_uint) -> Box<TF_Buffer> {
    let config = Config { device_count: [("CPU".into(), cpu_devices as i32)].into(), ..Config::default() };
    TF_Buffer::of(config.encode_to_vec()).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateRunOptions(full_trace: c_uchar) -> Box<TF_Buffer> {
    TF_Buffer::of(RunOptions { trace_level: 3 * i32::from(full_trace != 0), timeout_in_ms: 0 }.encode_to_vec()).into()
}
