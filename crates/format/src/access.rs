//! Which files a graph's ops may read and write.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, bail, error};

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
pub struct Grants(Vec<(PathBuf, Access)>);

impl Grants {
    /// Grants a file, or a folder with all that is under it. It need not exist yet.
    pub fn allow(&mut self, path: &Path, access: Access) -> Result<()> {
        self.0.push((resolve_links(path).context(|| path.display())?, access));
        Ok(())
    }

    /// Where `path` leads once links are followed, if that place has been granted.
    pub fn check(&self, path: &Path, access: Access) -> Result<PathBuf> {
        if path.to_string_lossy().contains("://") {
            bail!(PermissionDenied, "{path:?} is a URL, and a model cannot reach the network; use a local copy");
        }
        let is_granted =
            |path: &Path| self.0.iter().any(|(root, granted)| *granted >= access && path.starts_with(root));
        // Why a path does not resolve would tell a model what exists elsewhere.
        resolve_links(path).ok().filter(|real| is_granted(real)).ok_or_else(|| {
            let verb = if access == Access::Read { "read" } else { "write" };
            error!(PermissionDenied, "a model may not {verb} {path:?} unless you allow its folder (--allow-path)")
        })
    }
}

/// The absolute form of a path that need not exist yet, with links resolved as far as it does.
pub(crate) fn resolve_links(path: &Path) -> Result<PathBuf> {
    let is_absent = |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let existing = path.ancestors().find(|path| path.file_name().is_none() || !is_absent(path)).unwrap_or(path);
    let real = if existing.as_os_str().is_empty() { parent_of(existing) } else { existing }.canonicalize()?;
    Ok(real.iter().chain(path.strip_prefix(existing).into_iter().flatten()).collect())
}
