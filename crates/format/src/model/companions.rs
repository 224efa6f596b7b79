//! The files of a SavedModel that saving carries over unread: assets, and Keras's description of the layers.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Seek, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ringstep_tensor::{Context, Result, bail, ensure};

use super::{ModelFile, PROTO_FILE, parent_of};
use crate::files;

/// What is carried over. `fingerprint.pb` is not: it identifies the old weights, and TensorFlow loads without it.
pub const KEPT: [&str; 5] = ["assets", "assets.extra", "debug", "keras_metadata.pb", "tfhub_module.pb"];
/// A larger file is held open rather than read, which keeps loading quick and still outlives its deletion.
const MAX_COPIED_BYTES: u64 = 1 << 20;

/// `folder/name`, if the name cannot lead out of the folder.
pub fn inside(folder: &str, name: &str) -> Result<PathBuf> {
    let plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(plain && !name.is_empty(), "`{name}` is not a name within {folder}/");
    Ok(Path::new(folder).join(name))
}

/// Where an extra file lies within a SavedModel.
pub fn extra_path(name: &str) -> Result<PathBuf> {
    inside("assets.extra", name)
}

/// The folder into which a download cache links every file of a model. Any other link that leads out of a model
/// could smuggle out a private file.
pub fn download_store(folder: &Path) -> Option<PathBuf> {
    let proto = folder.join(PROTO_FILE).canonicalize().ok()?;
    Some(parent_of(&proto).to_owned()).filter(|store| store.ends_with("blobs"))
}

/// Files and folders by their path within the model.
pub struct Companions(BTreeMap<PathBuf, Held>);

enum Held {
    Folder,
    Copy(Vec<u8>),
    Open { file: Mutex<File>, length: u64, modified: Option<SystemTime> },
}

impl Companions {
    /// Takes hold of the companions in a folder, whose own path has no links.
    pub fn gather(folder: &Path) -> Result<Self> {
        let store = download_store(folder);
        let allowed = [folder, store.as_deref().unwrap_or(folder)];
        let mut pending: Vec<_> = KEPT.iter().map(PathBuf::from).filter(|name| folder.join(name).exists()).collect();
        let (mut held, mut visited) = (BTreeMap::new(), HashSet::new());
        while let Some(name) = pending.pop() {
            let path = folder.join(&name);
            let place = || path.display();
            let real = path.canonicalize().context(place)?;
            if !allowed.iter().any(|root| real.starts_with(root)) {
                bail!(PermissionDenied, "{} is a link that leads out of the model; put a copy in its place", place());
            }
            let entry = if real.is_dir() {
                ensure!(visited.insert(real), "{} is a second link to the same folder", place());
                for child in path.read_dir().context(place)? {
                    pending.push(name.join(child.context(place)?.file_name()));
                }
                Held::Folder
            } else {
                Held::take(&path)?
            };
            held.insert(name, entry);
        }
        Ok(Self(held))
    }

    /// The contents of one file.
    pub fn read(&self, name: &Path) -> Result<Option<Vec<u8>>> {
        let Some(held) = self.0.get(name) else { return Ok(None) };
        let mut bytes = Vec::new();
        held.copy_to(&mut bytes).context(|| name.display())?;
        Ok(Some(bytes))
    }

    /// Writes them all into a new model's folder.
    pub fn write(&self, folder: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(name, held)| match held {
            Held::Folder => std::fs::create_dir_all(folder.join(name)).context(|| name.display()),
            _ => files::create(&folder.join(name), |out| held.copy_to(out)),
        })
    }
}

impl ModelFile {
    /// Feeds `hasher` the stored graph and the assets: all that decides a SavedModel's results, but for its variables.
    pub fn hash_files(&self, hasher: &mut dyn Hasher) -> Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        hasher.write(&source.proto);
        let is_read = |name: &Path| name.starts_with("assets") || name.starts_with("assets.extra");
        for (name, held) in &source.companions()?.0 {
            if is_read(name) && !matches!(held, Held::Folder) {
                hasher.write(name.as_os_str().as_encoded_bytes());
                held.copy_to(&mut Hashing(hasher)).context(|| name.display())?;
            }
        }
        Ok(())
    }
}

struct Hashing<'a>(&'a mut dyn Hasher);

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Held {
    fn take(path: &Path) -> Result<Self> {
        let (file, length) = files::open(path)?;
        if length <= MAX_COPIED_BYTES {
            return files::read(path).map(Self::Copy);
        }
        Ok(Self::Open { modified: file.metadata()?.modified().ok(), file: Mutex::new(file), length })
    }

    fn copy_to(&self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Folder => bail!(InvalidArgument, "it is a folder"),
            Self::Copy(bytes) => out.write_all(bytes)?,
            Self::Open { file, length, modified } => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.rewind()?;
                if (io::copy(&mut *file, out)?, file.metadata()?.modified().ok()) != (*length, *modified) {
                    bail!(FailedPrecondition, "the original was rewritten after the model was opened");
                }
            }
        }
        Ok(())
    }
}
