//! Reads and writes named arrays and tables: NumPy, CSV and JSON files.
//!
//! Files are untrusted. Nothing is unpickled, a damaged file gives an error that names it, and a missing or ambiguous
//! value never silently becomes a number.

mod input;
mod numpy;
mod output;
mod table;

pub use input::{Data, read};
pub use output::{OutputFormat, write, write_to};
pub use table::Table;

/// A file's extension in lower case; empty if it has none.
fn extension(path: &std::path::Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
