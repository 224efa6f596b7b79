//! Bytes that cross the boundary, usually a serialized message.

use std::ffi::c_void;

use ringstep::Result;
use ringstep::proto::Message;
use ringstep_tensor::ensure;

use crate::boundary::{bytes, decode, given};

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TF_Buffer {
    data: *const c_void,
    length: usize,
    data_deallocator: Option<unsafe extern "C" fn(data: *mut c_void, length: usize)>,
}

impl TF_Buffer {
    pub fn of(content: impl Into<Box<[u8]>>) -> Self {
        unsafe extern "C" fn free(data: *mut c_void, length: usize) {
            // SAFETY: these are the parts of the box below.
            drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length)) });
        }
        let content = Box::into_raw(content.into());
        Self { data: content.cast_const().cast(), length: content.len(), data_deallocator: Some(free) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: whoever fills a buffer keeps its two fields in step.
        unsafe { bytes(self.data, self.length) }
    }
}

pub fn read<M: Message + Default>(buffer: Option<&TF_Buffer>, kind: &str) -> Result<M> {
    decode(given(buffer, "buffer")?.bytes(), kind)
}

/// Fills a buffer that the caller gave for a result.
pub fn write_bytes(buffer: Option<&mut TF_Buffer>, content: impl Into<Box<[u8]>>) -> Result<()> {
    let buffer = given(buffer, "buffer")?;
    ensure!(buffer.data.is_null(), "a buffer for a result must be empty");
    *buffer = TF_Buffer::of(content);
    Ok(())
}

pub fn write(buffer: Option<&mut TF_Buffer>, message: &impl Message) -> Result<()> {
    write_bytes(buffer, message.encode_to_vec())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewBuffer() -> Box<TF_Buffer> {
    Box::default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewBufferFromString(data: *const c_void, length: usize) -> Box<TF_Buffer> {
    // SAFETY: the caller gives this many bytes.
    TF_Buffer::of(unsafe { bytes(data, length) }).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteBuffer(buffer: Option<Box<TF_Buffer>>) {
    if let Some(TF_Buffer { data, length, data_deallocator: Some(free) }) = buffer.map(|buffer| *buffer) {
        // SAFETY: it came with this data.
        unsafe { free(data.cast_mut(), length) };
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetBuffer(buffer: &TF_Buffer) -> TF_Buffer {
    *buffer
}
