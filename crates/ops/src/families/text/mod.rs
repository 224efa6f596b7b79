//! Strings, hashes, records and lookup tables. `ringstep_text` computes them.

mod encodings;
mod formatting;
mod hashing;
mod records;
mod strings;
mod tables;

use ringstep_tensor::{ByteString, Element, Result, Tensor, bail, ensure};

pub(super) use self::encodings::parse_tensor;
use crate::registry::Registry;
use crate::{Attr, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    encodings::declare(ops);
    formatting::declare(ops);
    hashing::declare(ops);
    records::declare(ops);
    strings::declare(ops);
    tables::declare(ops);
}

impl Lowering<'_, '_> {
    /// A string attribute, which need not be UTF-8.
    pub(super) fn bytes_attr(&self, name: &str) -> Result<Vec<u8>> {
        match self.attrs().find(name) {
            Some(Attr::String(bytes)) => Ok(bytes.clone()),
            _ => bail!(InvalidArgument, "the attribute {name} must be a string"),
        }
    }

    /// A known input that is one string.
    fn string(&mut self, index: usize) -> Result<Vec<u8>> {
        let tensor = self.known(index)?;
        ensure!(tensor.count() == 1, "input {index} must be one string, not of shape {}", tensor.shape());
        Ok(tensor.strings()?[0].to_vec())
    }

    /// The values of a range of inputs.
    pub(super) fn known_list(&mut self, indices: std::ops::Range<usize>) -> Result<Vec<Tensor>> {
        indices.map(|index| self.known(index)).collect()
    }

    /// Outputs a string for each string of the first input.
    fn map_strings<T: Into<ByteString>>(&mut self, mut change: impl FnMut(&[u8]) -> Result<T>) -> Result<()> {
        let input = self.known(0)?;
        let mut changed = Vec::with_capacity(input.count());
        input.strings()?.iter().try_for_each(|text| change(text).map(|text| changed.push(text.into())))?;
        self.output_constant(Tensor::from_strings(input.shape(), changed)?)
    }

    /// Outputs a number for each string of the first input.
    fn measure_strings<T: Element>(&mut self, measure: impl Fn(&[u8]) -> T) -> Result<()> {
        let input = self.known(0)?;
        let mut result = Tensor::zeros(T::DTYPE, input.shape())?;
        result.values_mut()?.iter_mut().zip(input.strings()?).for_each(|(number, text)| *number = measure(text));
        self.output_constant(result)
    }
}
