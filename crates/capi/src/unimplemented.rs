//! Functions that exist only so that bindings link.

use std::ffi::{c_char, c_int};

use ringstep_tensor::bail;

use crate::boundary::Text;
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Operation, TF_Output};
use crate::session::TF_Session;
use crate::status::{TF_Status, report};
use crate::tensor::TF_Tensor;

/// None is ever made.
pub struct TF_Library;

const NO_PLUG_INS: &str = "plug-ins are built against TensorFlow's C++ classes";
const NO_PARTIAL_RUNS: &str = "use TF_SessionRun in place of partial runs";

fn refuse<T: Default>(status: Option<&mut TF_Status>, function: &str, reason: &str) -> T {
    report(status, || bail!(Unimplemented, "{function} is not supported: {reason}"))
}

/// It returns `TF_UNIMPLEMENTED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_LoadLibrary(_path: Text, status: Option<&mut TF_Status>) -> *mut TF_Library {
    refuse(status, "TF_LoadLibrary", NO_PLUG_INS)
}

/// It returns `TF_UNIMPLEMENTED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_LoadPluggableDeviceLibrary(_path: Text, status: Option<&mut TF_Status>) -> *mut TF_Library {
    refuse(status, "TF_LoadPluggableDeviceLibrary", NO_PLUG_INS)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetOpList(_library: *mut TF_Library) -> TF_Buffer {
    TF_Buffer::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteLibraryHandle(_library: *mut TF_Library) {}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeletePluggableDeviceLibraryHandle(_library: *mut TF_Library) {}

/// It returns `TF_UNIMPLEMENTED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionPRunSetup(
    _session: *mut TF_Session,
    _inputs: *const TF_Output,
    _num_inputs: c_int,
    _outputs: *const TF_Output,
    _num_outputs: c_int,
    _targets: *const *const TF_Operation,
    _num_targets: c_int,
    handle: Option<&mut *const c_char>,
    status: Option<&mut TF_Status>,
) {
    handle.into_iter().for_each(|handle| *handle = std::ptr::null());
    refuse(status, "TF_SessionPRunSetup", NO_PARTIAL_RUNS)
}

/// It returns `TF_UNIMPLEMENTED`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionPRun(
    _session: *mut TF_Session,
    _handle: Text,
    _inputs: *const TF_Output,
    _input_values: *const *mut TF_Tensor,
    _num_inputs: c_int,
    _outputs: *const TF_Output,
    _output_values: *mut *mut TF_Tensor,
    _num_outputs: c_int,
    _targets: *const *const TF_Operation,
    _num_targets: c_int,
    status: Option<&mut TF_Status>,
) {
    refuse(status, "TF_SessionPRun", NO_PARTIAL_RUNS)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeletePRunHandle(_handle: Text) {}
