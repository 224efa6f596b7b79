//! Strings, hashes, records and lookup tables. `ringstep_text` computes them.

mod encodings;
mod formatting;
mod hashing;
mod records;
mod strings;
mod tables;

use ringstep_tensor::{ByteString, Element, Result, Shape, Tensor, bail, ensure};
use ringstep_text::parts::fill_in_parts;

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

    /// Outputs the string that `make` gives for each position of `shape`.
    fn output_strings(&mut self, shape: &Shape, make: impl Fn(usize) -> Result<ByteString> + Sync) -> Result<()> {
        let mut strings = Vec::from_iter((0..shape.count()).map(|_| ByteString::default()));
        fill_in_parts(&|times, job| self.tracer.environment.share(times, job), &mut strings, make)?;
        self.output_constant(Tensor::from_strings(shape, strings)?)
    }

    /// Outputs a string for each string of the first input.
    fn map_strings<T: Into<ByteString>>(&mut self, change: impl Fn(&[u8]) -> Result<T> + Sync) -> Result<()> {
        let input = self.known(0)?;
        let texts = input.strings()?;
        self.output_strings(input.shape(), |at| change(&texts[at]).map(T::into))
    }

    /// Outputs a number for each string of the first input.
    fn measure_strings<T: Element>(&mut self, measure: impl Fn(&[u8]) -> Result<T> + Sync) -> Result<()> {
        let input = self.known(0)?;
        let (texts, mut result) = (input.strings()?, Tensor::zeros(T::DTYPE, input.shape())?);
        let share = |times, job: &(dyn Fn() + Sync)| self.tracer.environment.share(times, job);
        fill_in_parts(&share, result.values_mut()?, |at| measure(&texts[at]))?;
        self.output_constant(result)
    }
}
