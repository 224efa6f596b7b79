//! Feature crosses: every way to take one value of a row from each of several features.

use ringstep_tensor::{ByteString, DType, Result, Tensor, ensure};

use crate::{check_size, hash};

/// Strings or integers in rows.
pub struct Feature {
    /// The values of one row after another.
    pub values: Tensor,
    /// Where each row begins, and the last ends.
    pub splits: Vec<usize>,
}

impl Feature {
    /// A number for each value, from its bytes if it is a string.
    pub fn hashes(&self, of_string: impl Fn(&[u8]) -> u64, of_integer: impl Fn(i64) -> u64) -> Result<Vec<u64>> {
        Ok(match self.values.dtype() {
            DType::String => self.values.strings()?.iter().map(|text| of_string(text)).collect(),
            _ => self.values.to_vec()?.into_iter().map(of_integer).collect(),
        })
    }

    fn texts(&self) -> Result<Tensor> {
        if self.values.dtype() == DType::String {
            return Ok(self.values.clone());
        }
        let texts = self.values.to_vec::<i64>()?.into_iter().map(|value| value.to_string().into());
        Tensor::from_strings(self.values.shape(), texts.collect())
    }
}

/// The crosses of some features.
pub struct Crosses<'a> {
    features: &'a [Feature],
    /// Where each row's crosses begin, and the last row's end.
    pub splits: Vec<usize>,
}

impl<'a> Crosses<'a> {
    /// Counts the crosses of features with equally many rows.
    pub fn of(features: &'a [Feature]) -> Result<Self> {
        ensure!(!features.is_empty(), "there is nothing to cross");
        let rows = features[0].splits.len() - 1;
        ensure!(
            features.iter().all(|feature| feature.splits.len() == rows + 1),
            "the inputs must have equally many rows"
        );
        let mut splits = vec![0usize];
        for row in 0..rows {
            let lengths = features.iter().map(|feature| feature.splits[row + 1] - feature.splits[row]);
            splits.push(splits[row].saturating_add(lengths.fold(1, usize::saturating_mul)));
        }
        check_size(splits[rows], 0)?;
        Ok(Self { features, splits })
    }

    /// Calls `make` with the position of each cross's value in each feature. The last feature changes fastest.
    fn map<T>(&self, mut make: impl FnMut(&[usize]) -> T) -> Vec<T> {
        let (mut made, mut picks) = (Vec::with_capacity(self.splits[self.splits.len() - 1]), Vec::new());
        for (row, bounds) in self.splits.windows(2).enumerate() {
            picks.clear();
            picks.extend(self.features.iter().map(|feature| feature.splits[row]));
            for _ in bounds[0]..bounds[1] {
                made.push(make(&picks));
                for (pick, feature) in picks.iter_mut().zip(self.features).rev() {
                    *pick += 1;
                    if *pick < feature.splits[row + 1] {
                        break;
                    }
                    *pick = feature.splits[row];
                }
            }
        }
        made
    }

    /// Each cross as its values joined.
    pub fn joined(&self, separator: &[u8]) -> Result<Tensor> {
        let texts = self.features.iter().map(Feature::texts).collect::<Result<Vec<_>>>()?;
        let texts = texts.iter().map(Tensor::strings).collect::<Result<Vec<_>>>()?;
        let lengths =
            self.map(|picks| picks.iter().zip(&texts).map(|(&pick, texts)| texts[pick].len() + separator.len()).sum());
        check_size(lengths.len(), lengths.into_iter().fold(0, usize::saturating_add))?;
        let crosses = self.map(|picks| {
            ByteString::joined(picks.iter().zip(&texts).map(|(&pick, texts)| &texts[pick][..]), separator)
        });
        Tensor::from_strings([crosses.len()], crosses)
    }

    /// Each cross as the bucket of its values' `hashes`, chained after `seed`. With 0 buckets it is any positive number.
    pub fn hashed(&self, hashes: &[Vec<u64>], seed: Option<u64>, buckets: i64) -> Tensor {
        let buckets = if buckets > 0 { buckets } else { i64::MAX } as u64;
        Tensor::vector(&self.map(|picks| {
            let links = seed.into_iter().chain(picks.iter().zip(hashes).map(|(&pick, hashes)| hashes[pick]));
            (links.reduce(hash::chained).unwrap_or(0) % buckets) as i64
        }))
    }
}
