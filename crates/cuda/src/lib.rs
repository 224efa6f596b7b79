//! The CUDA back end: runs a graph's schedule on an NVIDIA GPU.
//!
//! Planning needs no GPU. It turns fused groups into CUDA source, products into calls of cuBLASLt and convolutions
//! into calls of cuDNN, and leaves to the CPU what has no kernel. Running compiles that source with NVRTC and replays
//! the launches as a CUDA graph. Every library is loaded when it is first needed.
//! Nothing here knows a TensorFlow op name.

mod code;
mod compiler;
mod driver;
mod executable;
mod gpu;
mod plan;
mod run;
mod view;

use std::str::FromStr;

pub use compiler::precompile;
pub use driver::nccl::Pattern;
pub use executable::Executable;
pub use gpu::Gpu;
use ringstep_tensor::{Error, Result, bail};

/// How a GPU multiplies float32 matrices and convolves. Sums, and all other work, stay in float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// With all 24 bits of each factor.
    #[default]
    Float32,
    /// Factors may be rounded to 11 bits, for the tensor cores.
    Tf32,
    /// Factors, and the results of convolutions, may be rounded to 8 bits.
    Bfloat16,
}

impl FromStr for Precision {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "float32" => Ok(Self::Float32),
            "tf32" => Ok(Self::Tf32),
            "bfloat16" => Ok(Self::Bfloat16),
            _ => bail!(InvalidArgument, "there is no precision `{name}`; choose `float32`, `tf32` or `bfloat16`"),
        }
    }
}
