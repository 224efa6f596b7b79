//! Writing a SavedModel with new weights, whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, Tensor, bail, ensure, error};
use tempfile::TempDir;

use super::companions::{KEPT, extra_path};
use super::{CHECKPOINT_PREFIX, ModelFile, PROTO_FILE, Source, parent_of};
use crate::access::resolve_links;
use crate::files::{self, stage_beside, stage_in, sync_folder};

/// What a SavedModel folder may hold beside its [`KEPT`] files, and still be nothing but a SavedModel.
const REPLACED: [&str; 4] = [PROTO_FILE, "variables", "fingerprint.pb", ".DS_Store"];

impl ModelFile {
    /// Writes a SavedModel in which `values[i]` is the value of `variables()[i]`, and all else is as it was. New keys
    /// and values for each of the [`tables`](Self::tables) may follow.
    ///
    /// The `extra` files go into `assets.extra/`. The folder appears whole or not at all. An existing one is an error
    /// unless `overwrite` is set, which replaces only a folder that holds nothing but a SavedModel, and never this
    /// model's own.
    pub fn save(&self, target: &Path, values: &[Tensor], extra: &[(&str, &[u8])], overwrite: bool) -> Result<()> {
        let source = self.source()?;
        let has_tables = values.len() == self.variables().len() + 2 * self.tables.len();
        let (values, entries) = values.split_at(if has_tables { self.variables().len() } else { values.len() });
        let mut checkpoint = self.variables.checkpoint_with(values)?;
        for (key, tensor) in self.tables.iter().flat_map(|table| &table.tensors).zip(entries) {
            checkpoint.iter_mut().for_each(|checkpoint| checkpoint.insert(key, tensor.clone()));
        }
        let resolved = source.resolve(target, overwrite)?;
        let staging = stage_beside(&resolved)?;
        let fresh = staging.path().join("new");

        files::write(&fresh.join(PROTO_FILE), &source.proto)?;
        checkpoint.map_or(Ok(()), |checkpoint| checkpoint.write(&fresh.join(CHECKPOINT_PREFIX)))?;
        source.companions()?.write(&fresh)?;
        extra.iter().try_for_each(|(name, bytes)| files::write(&fresh.join(extra_path(name)?), bytes))?;
        sync_folders(&fresh)?;

        // Writing took time, in which someone may have put something at the target.
        source.resolve(target, overwrite)?;
        publish(&fresh, &resolved, staging).context(|| target.display())
    }

    /// Makes the refusals that [`save`](Self::save) would make, so that they can come before hours of training.
    pub fn check_target(&self, target: &Path, overwrite: bool) -> Result<()> {
        let source = self.source()?;
        source.companions()?;
        let resolved = source.resolve(target, overwrite)?;
        let existing = resolved.ancestors().skip(1).find(|folder| folder.exists());
        stage_in(existing.unwrap_or(&resolved)).map(drop)
    }

    fn source(&self) -> Result<&Source> {
        self.source.as_ref().ok_or_else(|| {
            error!(FailedPrecondition, "only a SavedModel can be saved again, not a frozen or meta graph")
        })
    }
}

impl Source {
    /// The absolute path to write to, unless the target is refused.
    fn resolve(&self, target: &Path, overwrite: bool) -> Result<PathBuf> {
        let shown = target.display();
        let resolved = resolve_links(target).context(|| &shown)?;
        let own_parts = KEPT.iter().chain(&REPLACED).map(|name| self.folder.join(name));
        let replaces_source =
            self.folder.starts_with(&resolved) || own_parts.into_iter().any(|part| resolved.starts_with(part));
        ensure!(!replaces_source, "{shown} would replace files of the model that was loaded; choose another output");
        if resolved.symlink_metadata().is_err() {
            return Ok(resolved);
        }
        if !overwrite {
            bail!(AlreadyExists, "{shown} already exists; choose another output, or ask to overwrite it");
        }
        ensure!(resolved.is_dir(), "{shown} is not a SavedModel folder, so it is not overwritten");
        let is_model = resolved.join(PROTO_FILE).is_file();
        for child in resolved.read_dir().context(|| &shown)? {
            let name = child.context(|| &shown)?.file_name();
            ensure!(is_model, "{shown} is not a SavedModel folder, so it is not overwritten");
            let belongs = KEPT.iter().chain(&REPLACED).any(|known| name == *known);
            ensure!(belongs, "{shown} holds {name:?}, which is no part of a SavedModel, so it is not overwritten");
        }
        Ok(resolved)
    }
}

fn sync_folders(root: &Path) -> Result<()> {
    sync_folder(root);
    root.read_dir()?
        .flatten()
        .map(|child| child.path())
        .filter(|path| path.is_dir())
        .try_for_each(|path| sync_folders(&path))
}

/// Moves the new folder into place. An old one goes with `staging`, and only once the new one stands.
fn publish(fresh: &Path, target: &Path, staging: TempDir) -> Result<()> {
    let old = staging.path().join("old");
    let replacing = target.exists();
    if replacing {
        fs::rename(target, &old)?;
    }
    if let Err(error) = fs::rename(fresh, target) {
        if replacing && fs::rename(&old, target).is_err() {
            return Err(error).context(|| format!("the old model is now in {}", staging.keep().join("old").display()));
        }
        return Err(error.into());
    }
    sync_folder(parent_of(target));
    Ok(())
}
