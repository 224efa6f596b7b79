//! How a call ended.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringstep::{Code, Error, Result};
use ringstep_tensor::error;

use crate::boundary::{Text, c_string};

pub type TF_Code = c_int;
pub type TF_PayloadVisitor = Option<extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void)>;

#[derive(Default)]
pub struct TF_Status(Option<Box<Failure>>);

struct Failure {
    code: TF_Code,
    message: CString,
    payloads: BTreeMap<CString, CString>,
}

impl TF_Status {
    fn fail(&mut self, code: TF_Code, message: CString) {
        self.0 = (code != 0).then(|| Failure { code, message, payloads: BTreeMap::new() }.into());
    }

    /// Calls a function of the program's that takes a status.
    pub fn of_callback<T>(call: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let mut status = Self::default();
        let value = call(&mut status);
        status.0.map_or(Ok(value), |failure| {
            Err(Error::new(Code::from_number(failure.code), failure.message.to_string_lossy()))
        })
    }
}

/// Runs `work`, and tells `status` how that went. A failure gives zero or a null pointer.
pub fn report<T: Default>(status: Option<&mut TF_Status>, work: impl FnOnce() -> Result<T>) -> T {
    report_or(status, T::default(), work)
}

pub fn report_or<T>(status: Option<&mut TF_Status>, fallback: T, work: impl FnOnce() -> Result<T>) -> T {
    let panicked = |_| Err(error!(Internal, "ringstep has panicked; standard error says where"));
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked);
    match (status, &outcome) {
        (Some(status), Ok(_)) => status.0 = None,
        (Some(status), Err(error)) => status.fail(error.code() as TF_Code, c_string(error.message())),
        (None, _) => {}
    }
    outcome.unwrap_or(fallback)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewStatus() -> Box<TF_Status> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteStatus(status: Option<Box<TF_Status>>) {
    drop(status);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetStatus(status: &mut TF_Status, code: TF_Code, message: Text) {
    status.fail(code, message.c_str().into());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetStatusFromIOError(status: Option<&mut TF_Status>, errno: c_int, context: Text) {
    let failure = || Error::from(io::Error::from_raw_os_error(errno)).context(context.read());
    report(status, || if errno == 0 { Ok(()) } else { Err(failure()) });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetCode(status: &TF_Status) -> TF_Code {
    status.0.as_ref().map_or(0, |failure| failure.code)
}

/// The wording is ringstep's own.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Message(status: &TF_Status) -> *const c_char {
    status.0.as_ref().map_or(c"".as_ptr(), |failure| failure.message.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SetPayload(status: &mut TF_Status, key: Text, value: Text) {
    if let Some(failure) = &mut status.0 {
        failure.payloads.insert(key.c_str().into(), value.c_str().into());
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ForEachPayload(status: &TF_Status, visitor: TF_PayloadVisitor, capture: *mut c_void) {
    if let Some((failure, visit)) = status.0.as_ref().zip(visitor) {
        failure.payloads.iter().for_each(|(key, value)| visit(key.as_ptr(), value.as_ptr(), capture));
    }
}
