//! Lists of devices.

use std::ffi::{CString, c_char, c_int};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use ringstep::{Context, Result};

use crate::boundary::{c_string, given, nth};
use crate::status::{TF_Status, report, report_or};

pub struct TF_DeviceList(Vec<CString>);

impl TF_DeviceList {
    pub fn of(context: &Context) -> Option<Box<Self>> {
        Some(Self(context.devices().iter().map(|device| c_string(device.name())).collect()).into())
    }
}

fn name(list: Option<&TF_DeviceList>, index: c_int) -> Result<&CString> {
    nth(&given(list, "list")?.0, index, "device")
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteDeviceList(list: Option<Box<TF_DeviceList>>) {
    drop(list);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListCount(list: Option<&TF_DeviceList>) -> c_int {
    list.map_or(0, |list| list.0.len() as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListName(
    list: Option<&TF_DeviceList>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    report(status, || Ok(name(list, index)?.as_ptr()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListType(
    list: Option<&TF_DeviceList>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    report(status, || name(list, index).map(|_| c"CPU".as_ptr()))
}

/// It is what this process may use, for a remote device too.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListMemoryBytes(
    list: Option<&TF_DeviceList>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> i64 {
    report_or(status, -1, || name(list, index).map(|_| ringstep_tensor::memory_limit() as i64))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListIncarnation(
    list: Option<&TF_DeviceList>,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> u64 {
    static OF_THIS_PROCESS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    report(status, || Ok(OF_THIS_PROCESS.hash_one(name(list, index)?)))
}
