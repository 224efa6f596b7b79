//! Reading a checkpoint, with every checksum verified.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringstep_tensor::{Context, DType, Result, Shape, Shelf, Tensor, bail, error};

use super::encoding::{decode_strings, verify};
use super::region::{Region, slice_key};
use super::{Checkpoint, Entry, VERSION, shard_path, table};
use crate::files;
use crate::proto::{BundleEntryProto, BundleHeaderProto, Message, TensorShapeProto};

/// Read and summed in pieces of this size, so that the checksum finds its bytes in the second-level cache.
const CHUNK_BYTES: usize = 256 << 10;

impl Checkpoint {
    /// Reads `PREFIX.index` and its data files. Nothing refers to the files afterwards.
    pub fn read(prefix: &Path) -> Result<Self> {
        Self::read_some(prefix, |_| true)
    }

    /// Reads only the tensors whose keys are wanted.
    pub fn read_some(prefix: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Self> {
        Self::read_with(prefix, is_wanted, false)
    }

    /// Reads each data file onto one [`Shelf`], for tensors that are kept together.
    pub(crate) fn read_shelved(prefix: &Path) -> Result<Self> {
        Self::read_with(prefix, |_| true, true)
    }

    fn read_with(prefix: &Path, is_wanted: impl Fn(&str) -> bool, shelves: bool) -> Result<Self> {
        let index = Self::index_path(prefix);
        let (shards, mut records) = decode_index(&files::read(&index)?).context(|| index.display())?;
        let mut reader =
            Reader { index, prefix, shards, shelved: shelves.then(|| shelved(&records)), opened: BTreeMap::new() };
        // The keys of slices start with a zero byte, and no tensor's key does.
        let tensors = records.split_off(&[1][..]);
        let mut slices = records;
        let mut entries = BTreeMap::new();
        for (key, record) in tensors {
            let key = String::from_utf8(key).map_err(|_| error!(DataLoss, "a key is not UTF-8"));
            let key = key.context(|| reader.index.display())?;
            if !is_wanted(&key) {
                continue;
            }
            let entry = if record.slices.is_empty() {
                reader.entry(&key, record, true)?
            } else {
                reader.sliced(&key, &record, &mut slices)?
            };
            entries.insert(key, entry);
        }
        Ok(Self { entries })
    }
}

type Records = BTreeMap<Vec<u8>, BundleEntryProto>;

/// The number of data files, and the record under each key.
fn decode_index(bytes: &[u8]) -> Result<(i32, Records)> {
    let corrupt = |error| error!(DataLoss, "a record is corrupt: {error}");
    let mut rows = table::decode(bytes)?.into_iter();
    let (_, header) =
        rows.next().filter(|(key, _)| key.is_empty()).ok_or_else(|| error!(DataLoss, "it has no header"))?;
    let header = BundleHeaderProto::decode(&header[..]).map_err(corrupt)?;
    if header.endianness != 0 {
        bail!(Unimplemented, "checkpoints from big-endian machines are not supported");
    }
    if let Some(version) = header.version.filter(|version| version.min_consumer > VERSION) {
        bail!(Unimplemented, "version {} of the checkpoint format is not supported", version.min_consumer);
    }
    let records = rows.map(|(key, value)| Ok((key, BundleEntryProto::decode(&value[..]).map_err(corrupt)?)));
    Ok((header.num_shards, records.collect::<Result<_>>()?))
}

/// For each data file, how many whole tensors of plain dtypes it holds, and their bytes.
fn shelved(records: &Records) -> BTreeMap<i32, (usize, u64)> {
    let mut totals = BTreeMap::<_, (usize, u64)>::new();
    for (_, record) in
        records.range(vec![1]..).filter(|(_, record)| DType::from_number(record.dtype).is_ok_and(DType::is_plain))
    {
        let (tensors, bytes) = totals.entry(record.shard_id).or_default();
        (*tensors, *bytes) = (*tensors + 1, bytes.saturating_add(record.size as u64));
    }
    totals
}

fn shape_of(record: &BundleEntryProto) -> Result<Shape> {
    record.shape.as_ref().map_or(Ok(Shape::scalar()), TensorShapeProto::to_shape)
}

struct Reader<'a> {
    index: PathBuf,
    prefix: &'a Path,
    shards: i32,
    shelved: Option<BTreeMap<i32, (usize, u64)>>,
    opened: BTreeMap<i32, Shard>,
}

impl Reader<'_> {
    fn entry(&mut self, key: &str, record: BundleEntryProto, is_whole: bool) -> Result<Entry> {
        let path = || shard_path(self.prefix, record.shard_id, self.shards);
        // No checksum vouches for a variant, so through a link it could bring any file into a model that is saved.
        if record.dtype == DType::Variant as i32 {
            let [data, index] = [path(), self.index.clone()].map(|file| file.canonicalize().unwrap_or(file));
            if data.parent() != index.parent() {
                bail!(PermissionDenied, "{} is a link that leads away from its index", path().display());
            }
        }
        let shard = match self.opened.get_mut(&record.shard_id) {
            Some(shard) => shard,
            None => {
                let (file, length) = files::open(&path())?;
                let totals = self.shelved.as_ref().and_then(|shelved| shelved.get(&record.shard_id));
                let shelf =
                    totals.map_or(Ok(None), |&(tensors, bytes)| Shelf::new(tensors, bytes.min(length) as usize))?;
                self.opened.entry(record.shard_id).or_insert(Shard { file, length, unclaimed: length, shelf })
            }
        };
        shard.read(&record, is_whole).context(|| format!("{}: tensor `{key}`", path().display()))
    }

    fn sliced(&mut self, key: &str, record: &BundleEntryProto, slices: &mut Records) -> Result<Entry> {
        let place = format!("{}: tensor `{key}`", self.index.display());
        let shape = shape_of(record).context(|| &place)?;
        let mut parts = Vec::new();
        for slice in &record.slices {
            let region = Region::from_proto(&shape, slice).context(|| &place)?;
            let Some(part) = slices.remove(&slice_key(key.as_bytes(), slice)) else {
                bail!(DataLoss, "{place}: a slice is missing");
            };
            match self.entry(key, part, false)? {
                Entry::Tensor(part) if part.shape() == region.shape() => parts.push((region, part)),
                Entry::Tensor(_) => bail!(DataLoss, "{place}: a slice has the wrong shape"),
                _ => bail!(Unimplemented, "{place}: slices of its dtype are not supported"),
            }
        }
        Entry::of_parts(parts).context(|| &place)
    }
}

struct Shard {
    file: File,
    length: u64,
    /// Tensors do not overlap, so together they cannot be larger than the file.
    unclaimed: u64,
    /// For its whole tensors.
    shelf: Option<Arc<Shelf>>,
}

impl Shard {
    fn read(&mut self, record: &BundleEntryProto, is_whole: bool) -> Result<Entry> {
        let (offset, size) = (record.offset as u64, record.size as u64);
        let end = offset.saturating_add(size);
        if end > self.length {
            bail!(DataLoss, "it ends at byte {end}, but the file has only {}, so the file is truncated", self.length);
        }
        self.unclaimed = self.unclaimed.checked_sub(size).ok_or_else(|| error!(DataLoss, "it overlaps another"))?;
        self.file.seek(SeekFrom::Start(offset))?;
        match DType::from_number(record.dtype) {
            Ok(dtype) if dtype.is_plain() => self.read_plain(dtype, record, is_whole).map(Entry::Tensor),
            Ok(DType::String) => decode_strings(shape_of(record)?, &self.take(size)?, record.crc32c).map(Entry::Tensor),
            dtype => {
                let bytes = self.take(size)?;
                // A variant's checksum covers its decoded parts, so only TensorFlow can verify it.
                if dtype != Ok(DType::Variant) {
                    verify(crc32c::crc32c(&bytes), record.crc32c)?;
                }
                Ok(Entry::Opaque(BundleEntryProto { shard_id: 0, offset: 0, ..record.clone() }, bytes.into()))
            }
        }
    }

    fn take(&mut self, size: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&self.file).take(size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_plain(&mut self, dtype: DType, record: &BundleEntryProto, is_whole: bool) -> Result<Tensor> {
        let shape = shape_of(record)?;
        if (shape.count() * dtype.size()) as i64 != record.size {
            bail!(DataLoss, "its {} bytes do not fit {dtype} {shape}", record.size);
        }
        let fill = |bytes: &mut [u8]| {
            let mut crc = 0;
            for chunk in bytes.chunks_mut(CHUNK_BYTES) {
                self.file.read_exact(chunk)?;
                crc = crc32c::crc32c_append(crc, chunk);
            }
            verify(crc, record.crc32c)
        };
        match self.shelf.as_ref().filter(|_| is_whole) {
            Some(shelf) => shelf.put(dtype, shape, fill),
            None => Tensor::filled_by(dtype, shape, fill),
        }
    }
}
