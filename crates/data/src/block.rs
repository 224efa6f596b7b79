//! Some consecutive rows of a data set.

use ringstep_tensor::{Result, Tensor};

use crate::{Places, Table};

/// Some consecutive rows of the fields that were asked for, in the order of asking.
#[derive(Debug)]
pub struct Block {
    /// The values.
    pub content: Content,
    /// Where each row is in its file.
    pub places: Places,
}

/// The values of a [`Block`].
#[derive(Debug)]
pub enum Content {
    /// A tensor for each field. Its first axis counts the rows, unless it is a NumPy scalar.
    Arrays(Vec<Tensor>),
    /// Cells of text, which become what they are asked to be.
    Text(Table),
}

impl Block {
    /// One field as it is stored: the cells of a text table are strings.
    pub fn field(&self, index: usize) -> Result<Tensor> {
        match &self.content {
            Content::Arrays(arrays) => Ok(arrays[index].clone()),
            Content::Text(table) => table.strings(index),
        }
    }

    /// Arrays whose first row is the file's row `first`.
    pub(crate) fn of_arrays(arrays: Vec<Tensor>, first: usize) -> Self {
        let rows = arrays.iter().find_map(|array| array.shape().first().copied()).unwrap_or(0);
        Self { content: Content::Arrays(arrays), places: Places::counting("row", first, rows) }
    }
}

/// Decodes a block that has been read. Reading is sequential, and this part can run on any thread.
pub type Piece = Box<dyn FnOnce() -> Result<Block> + Send>;

/// The pieces of a file in order: at least one, even if there are no rows.
pub type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;

/// The pieces that `next` gives, up to the first error.
pub fn pieces(mut next: impl FnMut() -> Result<Option<Piece>> + Send + 'static) -> Pieces {
    let mut has_ended = false;
    Box::new(std::iter::from_fn(move || {
        let piece = (!has_ended).then(&mut next)?.transpose();
        has_ended = !matches!(piece, Some(Ok(_)));
        piece
    }))
}

/// A piece that needs no decoding.
pub fn ready(block: Block) -> Piece {
    Box::new(|| Ok(block))
}
