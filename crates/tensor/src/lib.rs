//! The values that every other layer passes around: dtypes, shapes, tensors, errors and device names.
//!
//! This crate depends on no other crate of the project.

mod byte_string;
mod device_name;
mod dtype;
mod element;
mod error;
mod loans;
mod memory;
mod resident;
mod shape;
mod shelf;
mod storage;
mod tensor;

pub use byte_string::ByteString;
pub use device_name::DeviceName;
pub use dtype::DType;
pub use element::{Bool, Element};
pub use error::{Code, Context, Error, Result};
pub use half::{bf16, f16};
pub use loans::Loans;
pub use memory::{fits_in_memory, memory_limit};
pub use num_complex::{Complex32, Complex64};
pub use resident::DeviceMemory;
pub use shape::{Dims, MAX_ELEMENTS, MAX_RANK, PartialShape, Shape};
pub use shelf::Shelf;
pub use storage::{AlignedBytes, release_spares};
pub use tensor::Tensor;
