//! Which files a graph's ops may read and write.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, Tensor, bail, error};

use crate::files::parent_of;

/// What is done with a file.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Access {
    /// Reading it, or listing a folder.
    Read,
    /// Creating, replacing or removing it, as well as reading.
    Write,
}

/// The files and folders that have been granted. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    paths: Vec<(PathBuf, Access)>,
    /// The program's own strings, once it has allowed the paths that it names.
    names: Option<Vec<Tensor>>,
}

impl Grants {
    /// Grants a file, or a folder with all that is under it. It need not exist yet.
    pub fn allow(&mut self, path: &Path, access: Access) -> Result<()> {
        self.paths.push((resolve_links(path).context(|| path.display())?, access));
        Ok(())
    }

    /// Grants the very paths that these string tensors spell, and from now on those that a call is fed.
    pub fn allow_named(&mut self, names: impl IntoIterator<Item = Tensor>) {
        self.names.get_or_insert_default().extend(names);
    }

    /// Whether the program itself has named this path, here or among the tensors that it `fed`.
    pub fn is_named(&self, path: &Path, fed: &[&Tensor]) -> bool {
        self.follows_a_name(path, fed, |rest| rest.is_empty())
    }

    /// The same for a checkpoint's prefix. Savers add a shard's number to the name, or first write beside it.
    pub fn is_named_checkpoint(&self, prefix: &Path, fed: &[&Tensor]) -> bool {
        self.follows_a_name(prefix, fed, |rest| {
            let is_shard = rest.iter().all(|letter| b"-of0123456789".contains(letter));
            is_shard || (rest.starts_with(b"_temp") && !rest.windows(2).any(|pair| pair == b".."))
        })
    }

    fn follows_a_name(&self, path: &Path, fed: &[&Tensor], may_follow: impl Fn(&[u8]) -> bool) -> bool {
        let Some(own) = self.names.as_ref().filter(|_| !is_url(path)) else { return false };
        let names = own.iter().chain(fed.iter().copied()).flat_map(|tensor| tensor.strings().unwrap_or_default());
        let path = path.as_os_str().as_encoded_bytes();
        names.filter(|name| !name.is_empty()).any(|name| path.strip_prefix(&name[..]).is_some_and(&may_follow))
    }

    /// Where `path` leads once links are followed, if that place has been granted.
    pub fn check(&self, path: &Path, access: Access) -> Result<PathBuf> {
        if is_url(path) {
            bail!(PermissionDenied, "{path:?} is a URL, and a model cannot reach the network; use a local copy");
        }
        let is_granted =
            |path: &Path| self.paths.iter().any(|(root, granted)| *granted >= access && path.starts_with(root));
        // Why a path does not resolve would tell a model what exists elsewhere.
        resolve_links(path).ok().filter(|real| is_granted(real)).ok_or_else(|| {
            let verb = if access == Access::Read { "read" } else { "write" };
            error!(PermissionDenied, "a model may not {verb} {path:?} unless you allow its folder (--allow-path)")
        })
    }
}

fn is_url(path: &Path) -> bool {
    path.to_string_lossy().contains("://")
}

/// The absolute form of a path that need not exist yet, with links resolved as far as it does.
pub(crate) fn resolve_links(path: &Path) -> Result<PathBuf> {
    let is_absent = |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let existing = path.ancestors().find(|path| path.file_name().is_none() || !is_absent(path)).unwrap_or(path);
    let real = if existing.as_os_str().is_empty() { parent_of(existing) } else { existing }.canonicalize()?;
    Ok(real.iter().chain(path.strip_prefix(existing).into_iter().flatten()).collect())
}
