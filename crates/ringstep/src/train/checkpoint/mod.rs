//! Checkpoints: all that a training needs to go on as if it had never stopped.

mod folder;
mod state;

pub use self::folder::Folder;
pub use self::state::{Progress, check};
