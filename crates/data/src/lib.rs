//! Reads data sets block by block, keeps rows in memory or on disk, and writes results.
//!
//! Files are untrusted. Nothing is unpickled, a damaged file gives an error that names it, and a missing or ambiguous
//! value never silently becomes a number.

mod block;
mod file;
mod images;
mod json_lines;
mod memory;
mod numpy;
mod output;
mod parallel;
mod parquet;
mod places;
mod rows;
mod source;
mod spool;
mod table;
mod text;
mod tfrecord;

pub use block::{Block, Content};
pub use file::scratch_file;
pub use memory::free_memory;
pub use output::{OutputFormat, Writer, write};
pub use parallel::for_each;
pub use places::Places;
pub use rows::Rows;
pub use source::{Batches, Field, Format, Pace, Source, expand};
pub use spool::{Spool, held_bytes};
pub use table::Table;

/// Arrays with their names.
pub type Arrays = Vec<(String, ringstep_tensor::Tensor)>;

/// A file's extension in lower case; empty if it has none.
fn extension(path: &std::path::Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn damaged(cause: impl std::fmt::Display) -> ringstep_tensor::Error {
    ringstep_tensor::error!(DataLoss, "it is truncated or corrupt ({cause})")
}

/// What every message about a missing value ends in.
const FILL_IN: &str = "fill it in or remove the row";
