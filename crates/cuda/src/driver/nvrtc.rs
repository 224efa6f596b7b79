//! NVIDIA's compiler, which needs no GPU.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};
use ringstep_tensor::{Result, bail, error};

use super::missing;

fn check(status: nvrtcResult) -> Result<()> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { bail!(Internal, "NVRTC failed: {status:?}") }
}

/// Loads it, and gives its version.
pub(crate) fn version() -> Result<(i32, i32)> {
    static VERSION: LazyLock<Result<(i32, i32)>> = LazyLock::new(|| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: loading it runs only its own initializers, and the call gets room for its answers.
        unsafe {
            if !sys::is_culib_present() {
                return Err(missing("NVRTC", "libnvrtc.so.13 or .12", "nvidia-cuda-nvrtc-cu12"));
            }
            check(sys::nvrtcVersion(&mut major, &mut minor)).map(|()| (major, minor))
        }
    });
    VERSION.clone()
}

/// The machine code of a source.
pub(crate) fn compile(source: &str, options: &[String]) -> Result<Vec<u8>> {
    let (major, minor) = version()?;
    let text = |text: &str| CString::new(text).map_err(|_| error!(InvalidArgument, "{text:?} holds a zero byte"));
    let (source, options) = (text(source)?, options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?);
    let (pointers, mut program, mut size) =
        (Vec::from_iter(options.iter().map(|option| option.as_ptr())), null_mut(), 0);
    // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC asks for.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null()))?;
        let mut build = || {
            let status = sys::nvrtcCompileProgram(program, pointers.len() as i32, pointers.as_ptr());
            if status == nvrtcResult::NVRTC_SUCCESS {
                check(sys::nvrtcGetCUBINSize(program, &mut size))?;
                let mut image = vec![0u8; size];
                return check(sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast())).map(|()| image);
            }
            check(sys::nvrtcGetProgramLogSize(program, &mut size))?;
            let mut log = vec![0u8; size];
            check(sys::nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            if status == nvrtcResult::NVRTC_ERROR_INVALID_OPTION {
                bail!(FailedPrecondition, "NVRTC {major}.{minor} cannot compile for {:?}: {log}", options[0]);
            }
            bail!(Internal, "NVRTC {major}.{minor} cannot compile a kernel ({status:?}): {log}")
        };
        let outcome = build();
        sys::nvrtcDestroyProgram(&mut program);
        outcome
    }
}
