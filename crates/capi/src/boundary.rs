//! C's strings, arrays and pointers as Rust's.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringstep::proto::Message;
use ringstep::{PartialShape, Result};
use ringstep_tensor::{ensure, error};

/// A string that ends with NUL. A null pointer is the empty one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub const NONE: Self = Self(std::ptr::null());

    pub fn is_given(self) -> bool {
        !self.0.is_null()
    }

    pub fn c_str(&self) -> &CStr {
        // SAFETY: only C makes a `Text` that is not null, and it keeps the string for the length of the call.
        if self.is_given() { unsafe { CStr::from_ptr(self.0) } } else { c"" }
    }

    pub fn read(&self) -> Cow<'_, str> {
        self.c_str().to_string_lossy()
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(self.c_str().to_bytes()).as_ref()
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// An object that C may have failed to make.
pub fn given<T>(object: Option<T>, what: &str) -> Result<T> {
    object.ok_or_else(|| error!(InvalidArgument, "the {what} is a null pointer"))
}

/// The array at `start`, which is empty for a null pointer or a negative count.
///
/// # Safety
///
/// Otherwise it must have `count` items, and outlive the result.
pub unsafe fn items<'a, T>(start: *const T, count: impl TryInto<usize>) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count.try_into().unwrap_or(0)) } }
}

/// # Safety
///
/// As for [`items`].
pub unsafe fn bytes<'a>(start: *const c_void, length: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    unsafe { items(start.cast(), length) }
}

/// Writes values to an array until it is full, and returns how many it wrote.
///
/// # Safety
///
/// `start` must be null, or have room for `room` items.
pub unsafe fn fill<T>(start: *mut T, room: impl TryInto<usize>, values: impl IntoIterator<Item = T>) -> c_int {
    let room = if start.is_null() { 0 } else { room.try_into().unwrap_or(0) };
    // SAFETY: each index is below `room`.
    values.into_iter().take(room).enumerate().map(|(index, value)| unsafe { start.add(index).write(value) }).count()
        as _
}

pub fn decode<M: Message + Default>(bytes: &[u8], kind: &str) -> Result<M> {
    M::decode(bytes).map_err(|cause| error!(InvalidArgument, "the bytes are no {kind}: {cause}"))
}

/// A rank, or -1 if it is not known.
pub fn rank_of(shape: &PartialShape) -> c_int {
    shape.0.as_ref().map_or(-1, |sizes| sizes.len() as c_int)
}

/// The sizes of a shape, with -1 for each that is not known.
pub fn sizes_of(shape: &PartialShape) -> impl Iterator<Item = i64> {
    shape.0.iter().flatten().map(|size| size.map_or(-1, |size| size as i64))
}

/// The item that C asks for by its index.
pub fn nth<'a, T>(items: &'a [T], index: c_int, what: &str) -> Result<&'a T> {
    ensure!((0..items.len() as c_int).contains(&index), "there is no {what} {index}, but only {}", items.len());
    Ok(&items[index as usize])
}
