//! The folder that holds a training's checkpoint. Whenever its process dies, it holds a whole one or none.
//!
//! A checkpoint is written into `incomplete`, and renamed to `step-N` once it is on disk. Only then does the one before
//! it go, by way of the same name.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ringstep_format::{Checkpoint, files};
use ringstep_tensor::{Context, Result, bail};

const LOCK: &str = "lock";
const INCOMPLETE: &str = "incomplete";
const COMPLETE: &str = "step-";
const BUNDLE: &str = "state";
/// Within a checkpoint, the hash of the variables that its training has begun to save as its result.
const RESULT: &str = "result";

/// A run that was killed may hold the lock for a moment longer than its launcher lived.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

/// The sole right to a folder. It is removed at the end unless it holds a checkpoint.
pub struct Folder {
    path: PathBuf,
    /// How many of the folders on the way to it were made for it.
    new_parents: usize,
    /// The complete checkpoints, oldest first. There are two if a process died between writing one and removing one.
    stored: Vec<PathBuf>,
    lock: Option<File>,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self> {
        let new_parents = path.ancestors().skip(1).take_while(|up| !up.as_os_str().is_empty() && !up.exists()).count();
        // Somebody else's folder must not even get a lock file.
        checkpoints_in(path)?;
        let lock = lock(path).context(|| format!("cannot keep checkpoints in {}", path.display()))?;
        let folder = Self { path: path.into(), new_parents, stored: checkpoints_in(path)?, lock: Some(lock) };
        folder.clear_incomplete().map(|()| folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn read(&self) -> Result<Option<Checkpoint>> {
        self.stored.last().map(|latest| Checkpoint::read(&latest.join(BUNDLE))).transpose()
    }

    /// Replaces the checkpoint by the one after this many updates, or fails and keeps it.
    pub fn write(&mut self, checkpoint: &Checkpoint, updates: u64) -> Result<()> {
        let (incomplete, complete) = (self.path.join(INCOMPLETE), self.path.join(format!("{COMPLETE}{updates}")));
        checkpoint.write(&incomplete.join(BUNDLE))?;
        files::sync_folder(&incomplete);
        fs::rename(&incomplete, &complete).context(|| complete.display())?;
        files::sync_folder(&self.path);
        if self.stored.is_empty() {
            // The folder itself may be new.
            self.path.ancestors().take(self.new_parents + 1).map(files::parent_of).for_each(files::sync_folder);
        }
        self.keep_only(vec![complete])
    }

    pub fn has_checkpoint(&self) -> bool {
        !self.stored.is_empty()
    }

    /// Notes the result that is about to be saved, so that a rerun can tell it from somebody else's model.
    pub fn announce(&self, result: impl FnOnce() -> u64) -> Result<()> {
        self.stored.last().map_or(Ok(()), |latest| files::write(&latest.join(RESULT), &result().to_le_bytes()))
    }

    pub fn announced(&self) -> Option<u64> {
        Some(u64::from_le_bytes(files::read(&self.stored.last()?.join(RESULT)).ok()?.try_into().ok()?))
    }

    /// Removes the folder of a training that is complete.
    pub fn remove(mut self) -> Result<()> {
        self.keep_only(Vec::new())
    }

    fn keep_only(&mut self, kept: Vec<PathBuf>) -> Result<()> {
        std::mem::replace(&mut self.stored, kept).iter().try_for_each(|older| {
            fs::rename(older, self.path.join(INCOMPLETE)).context(|| older.display())?;
            self.clear_incomplete()
        })
    }

    fn clear_incomplete(&self) -> Result<()> {
        let incomplete = self.path.join(INCOMPLETE);
        match fs::remove_dir_all(&incomplete) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.context(|| incomplete.display()),
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // What cannot be removed is harmless, and the next run clears it.
        _ = self.clear_incomplete();
        if self.stored.is_empty() && fs::remove_file(self.path.join(LOCK)).is_ok() {
            // A network file system keeps a removed file in its folder for as long as it is open.
            drop(self.lock.take());
            _ = self.path.ancestors().take(self.new_parents + 1).try_for_each(fs::remove_dir);
        }
    }
}

/// The complete checkpoints, oldest first. It is an error if the folder holds anything that is not ours.
fn checkpoints_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let children = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        children => children.context(|| format!("cannot keep checkpoints in {}", folder.display()))?,
    };
    let mut found = Vec::new();
    for child in children {
        let name = child.context(|| folder.display())?.file_name();
        let text = name.to_string_lossy();
        match text.strip_prefix(COMPLETE).and_then(|updates| updates.parse::<u64>().ok()) {
            Some(updates) => found.push((updates, folder.join(&name))),
            // File managers and network file systems leave hidden files.
            None if text == LOCK || (text == INCOMPLETE && folder.join(LOCK).exists()) || text.starts_with('.') => {}
            None => {
                bail!(FailedPrecondition, "{} holds {name:?}, which is no checkpoint; move it away", folder.display())
            }
        }
    }
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

/// A lock that the system lifts when this process ends, however it does.
fn lock(folder: &Path) -> Result<File> {
    let (path, start) = (folder.join(LOCK), Instant::now());
    loop {
        fs::create_dir_all(folder)?;
        let file = File::options().create(true).append(true).open(&path)?;
        match file.try_lock() {
            // The last holder may have removed the file since it was opened.
            Ok(()) if path.metadata().map(|now| now.ino()).ok() == Some(file.metadata()?.ino()) => return Ok(file),
            // Some cluster file systems are mounted without locks.
            Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            _ if start.elapsed() > LOCK_PATIENCE => bail!(Unavailable, "another training is using it"),
            _ => std::thread::sleep(LOCK_INTERVAL),
        }
    }
}
