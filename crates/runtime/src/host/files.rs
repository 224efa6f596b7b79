//! The ops that touch files. Every path goes through [`Scope::permitted`], since a graph is not trusted.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use ringstep_format::{Access, Checkpoint, files};
use ringstep_ops::Attrs;
use ringstep_tensor::{Context as _, DType, Result, Tensor, ensure, error};

use crate::Context;
use crate::graph::Scope;

/// Links to folders can make a short pattern match without end.
const MAX_MATCHES: usize = 1 << 24;

impl Context {
    /// Lets ops read, or also write, a file or all that is under a folder. At first they may touch no file.
    pub fn allow_path(&self, path: impl AsRef<Path>, access: Access) -> Result<()> {
        self.0.grants.write().allow(path.as_ref(), access)
    }

    /// Lets ops touch the very files and checkpoints that the program names: in the string tensors `names`, in what it
    /// feeds to a session's step, or in an eager op's inputs. A graph's own strings stay confined.
    pub fn allow_named_paths(&self, names: impl IntoIterator<Item = Tensor>) {
        self.0.grants.write().allow_named(names);
    }
}

impl Scope<'_> {
    /// Where a path leads, if ops have been allowed to go there.
    fn permitted(&self, path: &Path, access: Access) -> Result<PathBuf> {
        let grants = self.context.0.grants.read();
        if grants.is_named(path, self.fed) { Ok(path.into()) } else { grants.check(path, access) }
    }

    fn is_named_checkpoint(&self, prefix: &Path) -> bool {
        self.context.0.grants.read().is_named_checkpoint(prefix, self.fed)
    }

    fn check_writing_checkpoint(&self, prefix: &Path) -> Result<()> {
        if self.is_named_checkpoint(prefix) {
            return Ok(());
        }
        // A folder is not granted by its name.
        self.context.0.grants.read().check(files::parent_of(&Checkpoint::index_path(prefix)), Access::Write).map(drop)
    }

    /// The contents of the file that a string scalar names.
    pub fn read_file(&self, name: &Tensor) -> Result<Vec<u8>> {
        files::read(&self.permitted(only_path(name)?, Access::Read)?)
    }

    fn read_checkpoint(&self, prefix: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Checkpoint> {
        if !self.is_named_checkpoint(prefix) {
            self.permitted(&Checkpoint::index_path(prefix), Access::Read)?;
            Checkpoint::files(prefix)?.iter().try_for_each(|file| self.permitted(file, Access::Read).map(drop))?;
        }
        Checkpoint::read_some(prefix, is_wanted)
    }

    fn write_checkpoint(&self, prefix: &Path, checkpoint: &Checkpoint) -> Result<()> {
        self.check_writing_checkpoint(prefix)?;
        checkpoint.write_over(prefix)
    }
}

fn as_path(name: &[u8]) -> &Path {
    OsStr::from_bytes(name).as_ref()
}

fn only_string(tensor: &Tensor) -> Result<&[u8]> {
    ensure!(tensor.count() == 1, "expected one string but the shape is {}", tensor.shape());
    Ok(&tensor.strings()?[0])
}

fn only_path(tensor: &Tensor) -> Result<&Path> {
    only_string(tensor).map(as_path)
}

fn texts(tensor: &Tensor) -> Result<Vec<&str>> {
    let text = |bytes| str::from_utf8(bytes).map_err(|_| error!(InvalidArgument, "{tensor:?} is not UTF-8"));
    tensor.strings()?.iter().map(|bytes| text(bytes)).collect()
}

/// The key and slice of each of `count` tensors.
fn slots(inputs: &[Tensor], count: usize) -> Result<Vec<(&str, &str)>> {
    let (keys, slices) = (texts(&inputs[1])?, texts(&inputs[2])?);
    ensure!(keys.len() == count && slices.len() == count, "{count} tensors need as many names and slices");
    Ok(keys.into_iter().zip(slices).collect())
}

/// Runs one of the ops that touch files.
pub(super) fn run(scope: &Scope, name: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    match name {
        "ReadFile" => return Ok(vec![Tensor::string(scope.read_file(&inputs[0])?)]),
        "MatchingFiles" => return Ok(vec![matching(scope, &inputs[0])?]),
        "RestoreV2" => return restore(scope, inputs, &attrs.get::<Vec<DType>>("dtypes")?),
        "WriteFile" => {
            files::replace(&scope.permitted(only_path(&inputs[0])?, Access::Write)?, only_string(&inputs[1])?)?;
        }
        "SaveV2" => {
            let mut checkpoint = Checkpoint::default();
            for ((key, slice), tensor) in slots(inputs, inputs.len() - 3)?.into_iter().zip(&inputs[3..]) {
                checkpoint.add_slice(key, slice, tensor.clone())?;
            }
            scope.write_checkpoint(only_path(&inputs[0])?, &checkpoint)?;
        }
        _ => merge(scope, attrs, &inputs[0], only_path(&inputs[1])?)?,
    }
    Ok(Vec::new())
}

fn restore(scope: &Scope, inputs: &[Tensor], dtypes: &[DType]) -> Result<Vec<Tensor>> {
    let slots = slots(inputs, dtypes.len())?;
    let keys: rustc_hash::FxHashSet<_> = slots.iter().map(|slot| slot.0).collect();
    let checkpoint = scope.read_checkpoint(only_path(&inputs[0])?, |key| keys.contains(key))?;
    let restored = |(&(key, slice), &dtype): (&(&str, &str), &DType)| {
        let tensor = checkpoint.get_slice(key, slice)?;
        ensure!(tensor.dtype() == dtype, "`{key}` is stored as {}, not {dtype}", tensor.dtype());
        Ok(tensor)
    };
    slots.iter().zip(dtypes).map(restored).collect()
}

fn merge(scope: &Scope, attrs: &Attrs, prefixes: &Tensor, target: &Path) -> Result<()> {
    let (mut merged, mut consumed) = (Checkpoint::default(), Vec::new());
    for prefix in prefixes.strings()?.iter().map(|name| as_path(name)) {
        scope.check_writing_checkpoint(prefix)?;
        if !attrs.get::<bool>("allow_missing_files")? || Checkpoint::index_path(prefix).exists() {
            merged.merge(scope.read_checkpoint(prefix, |_| true)?)?;
            consumed.extend(Checkpoint::files(prefix)?);
        }
    }
    ensure!(!consumed.is_empty(), "there is no checkpoint to merge");
    scope.write_checkpoint(target, &merged)?;
    let written = Checkpoint::files(target)?.iter().map(fs::canonicalize).collect::<Result<Vec<_>, _>>()?;
    for file in consumed.iter().filter(|file| file.canonicalize().is_ok_and(|real| !written.contains(&real))) {
        fs::remove_file(file).context(|| file.display())?;
        if attrs.get("delete_old_dirs")? {
            // It fails, as it should, until the folder is empty.
            let _ = fs::remove_dir(files::parent_of(file));
        }
    }
    Ok(())
}

/// The paths that match any of these patterns, sorted.
fn matching(scope: &Scope, patterns: &Tensor) -> Result<Tensor> {
    ensure!(patterns.shape().rank() <= 1, "the patterns must be a scalar or a vector");
    let mut names = Vec::new();
    for pattern in texts(patterns)? {
        let is_named = scope.context.0.grants.read().is_named(pattern.as_ref(), scope.fed);
        let permitted =
            |path: &Path| if is_named { Ok(Path::new(".").join(path)) } else { scope.permitted(path, Access::Read) };
        let parts: Vec<_> = pattern.split_inclusive('/').collect();
        let literal = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '\\'])).count();
        let start = PathBuf::from(parts[..literal].concat());
        let mut found = Vec::from_iter(permitted(&start)?.exists().then_some(start));
        for part in &parts[literal..] {
            let glob = GlobBuilder::new(&part.trim_end_matches('/').replace('{', "\\{").replace('}', "\\}")).build();
            let matcher = glob.map_err(|cause| error!(InvalidArgument, "{cause}"))?.compile_matcher();
            for folder in std::mem::take(&mut found) {
                scope.check_cancellation()?;
                let children = permitted(&folder)?.read_dir().into_iter().flatten().flatten();
                let names = children.map(|child| child.file_name()).filter(|name| matcher.is_match(name));
                found.extend(names.map(|name| folder.join(name)));
                ensure!(found.len() <= MAX_MATCHES, "`{pattern}` matches more than {MAX_MATCHES} paths");
            }
        }
        names.extend(found.into_iter().map(|path| path.into_os_string().into_encoded_bytes().into()));
    }
    names.sort();
    Tensor::from_strings([names.len()], names)
}
