//! NVIDIA's driver and libraries. Each is loaded when it is first needed, and one that is missing is an error.
//!
//! A device address is a plain number, which the host never follows.
#![allow(unsafe_code)]

pub(crate) mod blas;
pub(crate) mod dnn;
pub(crate) mod memory;
pub(crate) mod nccl;
pub(crate) mod nvrtc;
pub(crate) mod stream;

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{LazyLock, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use parking_lot::Mutex;
use ringstep_tensor::{Error, Result, bail, error};

use self::memory::Pool;
use self::stream::Stream;

const OLDEST_DRIVER: i32 = 12000;

/// A pointer that its library lets any thread use.
#[derive(Clone, Copy)]
struct Handle<T>(T);

// SAFETY: the libraries' objects belong to no thread, and those that change are used through `&mut` or a lock.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

fn check(status: CUresult, doing: &str) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => bail!(ResourceExhausted, "the GPU has too little memory to {doing}"),
        _ => bail!(Internal, "the GPU's driver cannot {doing}: {status:?}"),
    }
}

fn missing(library: &str, file: &str, package: &str) -> Error {
    error!(
        FailedPrecondition,
        "computing on a GPU needs {library}, but {file} cannot be loaded. Install it, for example with `pip install \
         {package}`, and add its folder to LD_LIBRARY_PATH"
    )
}

/// The factors with which a library's result replaces what was in its place. They are float32 for all but float64.
fn one_and_zero(is_double: bool) -> [*const c_void; 2] {
    static SINGLE: [f32; 2] = [1.0, 0.0];
    static DOUBLE: [f64; 2] = [1.0, 0.0];
    [0, 1].map(|at| if is_double { (&raw const DOUBLE[at]).cast() } else { (&raw const SINGLE[at]).cast() })
}

/// One physical GPU, which stays open until the process ends.
pub(crate) struct Card {
    pub ordinal: usize,
    pub name: String,
    /// Such as `sm_90`.
    pub architecture: String,
    pub uuid: [u8; 16],
    context: Handle<sys::CUcontext>,
    pool: Pool,
    /// For copies outside any run.
    courier: Mutex<Option<Stream>>,
    /// Held while a graph is captured, and by the calls that wait for the whole card, which would spoil that.
    undisturbed: Mutex<()>,
}

static CARDS: LazyLock<Result<Vec<OnceLock<Result<Card>>>>> = LazyLock::new(|| {
    // SAFETY: loading the driver runs only its own initializers.
    if !unsafe { sys::is_culib_present() } {
        bail!(FailedPrecondition, "there is no GPU to compute on: NVIDIA's driver, libcuda.so.1, cannot be loaded");
    }
    let (mut version, mut count) = (0, 0);
    // SAFETY: each call gets room for its answer.
    unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(Vec::new()),
            status => check(status, "start")?,
        }
        check(sys::cuDriverGetVersion(&mut version), "tell its version")?;
        check(sys::cuDeviceGetCount(&mut count), "count the GPUs")?;
    }
    if version < OLDEST_DRIVER {
        bail!(FailedPrecondition, "NVIDIA's driver is for CUDA {}, but 12 or later is needed", version / 1000);
    }
    Ok((0..count).map(|_| OnceLock::new()).collect())
});

impl Card {
    /// How many the driver shows, which is at least one.
    pub fn count() -> Result<usize> {
        match CARDS.as_ref().map_err(Error::clone)?.len() {
            0 => bail!(FailedPrecondition, "there is no GPU to compute on: NVIDIA's driver shows none"),
            count => Ok(count),
        }
    }

    pub fn open(ordinal: usize) -> Result<&'static Self> {
        let count = Self::count()?;
        let cell = CARDS.as_ref().ok().and_then(|cards| cards.get(ordinal));
        let cell = cell.ok_or_else(|| error!(NotFound, "there is no card {ordinal}: NVIDIA's driver shows {count}"))?;
        cell.get_or_init(|| Self::retain(ordinal)).as_ref().map_err(Error::clone)
    }

    /// The primary context is the one that NVIDIA's libraries use.
    fn retain(ordinal: usize) -> Result<Self> {
        use CUdevice_attribute::*;
        let (mut device, mut major, mut minor, mut context) = (0, 0, 0, null_mut());
        let (mut name, mut uuid, describing) = ([0u8; 256], sys::CUuuid { bytes: [0; 16] }, "describe a GPU");
        // SAFETY: each call gets room for its answer.
        unsafe {
            check(sys::cuDeviceGet(&mut device, ordinal as i32), describing)?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device), describing)?;
            check(sys::cuDeviceGetUuid_v2(&mut uuid, device), describing)?;
            check(
                sys::cuDeviceGetAttribute(&mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
                describing,
            )?;
            check(
                sys::cuDeviceGetAttribute(&mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device),
                describing,
            )?;
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device), "open a GPU")?;
        }
        Ok(Self {
            ordinal,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            architecture: format!("sm_{major}{minor}"),
            uuid: uuid.bytes.map(|byte| byte.to_ne_bytes()[0]),
            context: Handle(context),
            pool: Pool::default(),
            courier: Mutex::default(),
            undisturbed: Mutex::default(),
        })
    }

    /// Makes it this thread's card until the result is dropped. Every call of the driver needs that.
    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.context.0) }, "select a GPU").map(|()| Entered(null_mut()))
    }

    /// Lends a stream that no run uses, and waits for what `work` puts on it.
    pub fn with_courier(&'static self, work: impl FnOnce(&mut Stream) -> Result<()>) -> Result<()> {
        let (_entered, mut courier) = (self.enter()?, self.courier.lock());
        let stream = match &mut *courier {
            Some(stream) => stream,
            empty => empty.insert(Stream::new(self)?),
        };
        let outcome = work(stream);
        outcome.and(stream.wait())
    }

    /// Gives something back to the driver. A failure means that the card is lost, and all that it held with it.
    fn release<T>(&self, call: impl FnOnce() -> T) {
        if let Ok(_entered) = self.enter() {
            let _alone = self.undisturbed.lock();
            call();
        }
    }
}

/// Gives the thread its former card back, which may be another library's.
pub(crate) struct Entered(sys::CUcontext);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes one push, on the thread that made it.
        unsafe { sys::cuCtxPopCurrent_v2(&mut self.0) };
    }
}
