//! TensorFlow's C API. `docs/c.md` says where it differs.
//!
//! Every function trusts its caller as TensorFlow's does: a pointer is null or to a live object of its type, and an
//! array is as long as its count says. Objects arrive as references and boxes, so only arrays need `unsafe`. Whatever
//! can fail runs inside [`status::report`], which also stops panics.
#![allow(unsafe_code, non_camel_case_types, non_snake_case)]

mod attrs;
mod boundary;
mod buffer;
mod checkpoint;
mod config;
mod devices;
mod eager;
mod graph;
mod registry;
mod replicate;
mod server;
mod session;
mod status;
mod strings;
mod tensor;
mod unimplemented;

/// The version of TensorFlow whose interface this is, marked as ringstep's.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Version() -> *const std::ffi::c_char {
    concat!("2.22.1+ringstep.", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
