//! The buckets of a dense table. Its checkpoint holds them as they lie, so TensorFlow must find each key where its own
//! probing looks.

use ringstep_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Cell, RowType};
use crate::{check_size, hash};

/// What a dense table knows beside its entries.
pub struct Buckets {
    /// The keys that mark a bucket as empty and as deleted.
    pub(super) markers: Vec<Cell>,
    pub(super) count: usize,
    max_load: f64,
}

impl Buckets {
    /// `count` buckets, which double whenever more than the share `max_load` would be used.
    pub fn new(empty_key: &Tensor, deleted_key: Option<&Tensor>, count: usize, max_load: f64) -> Result<Self> {
        ensure!(max_load > 0.0 && max_load < 1.0, "max_load_factor must be between 0 and 1, not {max_load}");
        ensure!(empty_key.shape().rank() <= 1 && empty_key.count() > 0, "a key must be a scalar or a vector");
        ensure!(deleted_key != Some(empty_key), "the empty key and the deleted key must differ");
        let keys = RowType { dtype: empty_key.dtype(), shape: empty_key.shape().clone() };
        let marker = |key: &Tensor| {
            ensure!(key.shape() == empty_key.shape(), "the empty key and the deleted key must have one shape");
            Ok(Cell::from_slice(&keys.rows(key, "keys")?.0.get(0)))
        };
        let markers = [empty_key].into_iter().chain(deleted_key).map(marker).collect::<Result<_>>()?;
        let mut buckets = Self { markers, count: 0, max_load };
        buckets.resize(count).map(|()| buckets)
    }

    pub(super) fn resize(&mut self, count: usize) -> Result<()> {
        ensure!(
            count >= 4 && count.is_power_of_two(),
            "the number of buckets must be a power of 2 from 4 on, not {count}"
        );
        self.count = count;
        Ok(())
    }

    pub(super) fn is_marker(&self, key: &[u8]) -> bool {
        self.markers.iter().any(|marker| **marker == *key)
    }

    pub(super) fn make_room(&mut self, entries: usize) -> Result<()> {
        while entries as f64 > self.count as f64 * self.max_load {
            let Some(doubled) = self.count.checked_mul(2) else {
                bail!(ResourceExhausted, "there are too many buckets")
            };
            self.count = doubled;
        }
        Ok(())
    }

    /// The position among `keys` of each bucket's key.
    pub(super) fn place<'a>(&self, kind: &RowType, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Option<usize>>> {
        check_size(self.count, 0)?;
        let (mut buckets, mask) = (vec![None; self.count], self.count - 1);
        for (position, key) in keys.enumerate() {
            // Steps that grow by one reach every bucket of a power of two.
            let (mut bucket, mut step) = (home(kind, key) as usize & mask, 0);
            while buckets[bucket].is_some() {
                step += 1;
                bucket = (bucket + step) & mask;
            }
            buckets[bucket] = Some(position);
        }
        Ok(buckets)
    }
}

fn home(kind: &RowType, key: &[u8]) -> u64 {
    let mut hashes = kind.elements(key).map(|element| match (kind.dtype, element) {
        (DType::String, _) => hash::murmur(element),
        (_, &[a, b, c, d]) => i32::from_le_bytes([a, b, c, d]) as u64,
        _ => element.try_into().map_or(0, u64::from_le_bytes),
    });
    if kind.shape.count() == 1 {
        return hashes.next().unwrap_or(0);
    }
    hashes.fold(0, |all, next| {
        all ^ [next, all << 10, all >> 4].into_iter().fold(0x9e37_79b9_7f4a_7800, u64::wrapping_add)
    })
}
