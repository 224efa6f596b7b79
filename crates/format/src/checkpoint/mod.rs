//! Checkpoints, which TensorFlow calls tensor bundles.
//!
//! `PREFIX.index` is a sorted table from key to dtype, shape, place and checksum; the empty key holds a header. The
//! bytes lie in `PREFIX.data-I-of-N`. A tensor may be stored as several slices, each under a key of its own.

pub(crate) mod encoding;
mod parts;
mod read;
pub mod region;
mod table;
mod write;

pub use self::encoding::masked_crc32c;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, Tensor, bail};

use self::region::Region;
use crate::files::parent_of;
use crate::proto::{BundleEntryProto, Bytes};

/// The version of the bundle format that is read and written.
const VERSION: i32 = 1;

/// Named tensors, held in memory. Clones share the tensors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Tensor(Tensor),
    /// Slices that do not fill their tensor.
    Parts(Vec<(Region, Tensor)>),
    /// A value of a dtype that tensors cannot hold, such as an iterator's state. It is written back as it came.
    Opaque(BundleEntryProto, Bytes),
}

impl Checkpoint {
    /// The index of the checkpoint with this prefix.
    pub fn index_path(prefix: &Path) -> PathBuf {
        with_suffix(prefix, ".index")
    }

    /// The index and data files that exist with this prefix.
    pub fn files(prefix: &Path) -> Result<Vec<PathBuf>> {
        let (index, data) = (Self::index_path(prefix), with_suffix(prefix, ".data-"));
        let (folder, data) = (parent_of(&index), data.file_name().unwrap_or_default().as_encoded_bytes());
        let names = folder.read_dir().context(|| folder.display())?.flatten().map(|child| child.file_name());
        let own = names.filter(|name| Some(&**name) == index.file_name() || name.as_encoded_bytes().starts_with(data));
        Ok(own.map(|name| folder.join(name)).collect())
    }

    /// The keys, in sorted order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The whole tensor stored under a key.
    pub fn get(&self, key: &str) -> Result<&Tensor> {
        match self.entries.get(key) {
            Some(Entry::Tensor(tensor)) => Ok(tensor),
            Some(Entry::Parts(_)) => bail!(DataLoss, "the slices of `{key}` do not fill its shape"),
            Some(Entry::Opaque(entry, _)) => {
                bail!(Unimplemented, "`{key}` has TensorFlow's DataType number {}, which is not supported", entry.dtype)
            }
            None => bail!(NotFound, "the checkpoint has no tensor `{key}`"),
        }
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Result<&mut Tensor> {
        match self.entries.get_mut(key) {
            Some(Entry::Tensor(tensor)) => Ok(tensor),
            _ => bail!(NotFound, "the checkpoint has no tensor `{key}`"),
        }
    }

    /// Adds or replaces a tensor.
    pub fn insert(&mut self, key: impl Into<String>, tensor: Tensor) {
        self.entries.insert(key.into(), Entry::Tensor(tensor));
    }
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn shard_path(prefix: &Path, shard: i32, shards: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{shard:05}-of-{shards:05}"))
}
