//! Image files as a data set, in the order and with the classes that Keras's loader gives.

use std::fs;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, DType, Result, Tensor, ensure};

use crate::block::{Pieces, ready};
use crate::source::Reader;
use crate::{Block, Content, Field, Pace, Places, extension};

/// The fingerprint reads this many files, and takes only the name and size of the others.
const HASHED_FILES: usize = 64;

pub fn is_image(path: &Path) -> bool {
    matches!(extension(path).as_str(), "bmp" | "gif" | "jpeg" | "jpg" | "png" | "webp")
}

#[derive(Debug)]
pub struct Images {
    root: PathBuf,
    files: Vec<PathBuf>,
    fields: Vec<Field>,
    classes: Vec<String>,
}

/// The subfolder of `root` that a file is in.
fn class_of<'a>(file: &'a Path, root: &Path) -> Option<&'a std::ffi::OsStr> {
    file.strip_prefix(root).ok()?.parent()?.iter().next()
}

impl Images {
    pub fn new(root: &Path, mut files: Vec<PathBuf>) -> Result<Self> {
        let (mut fields, mut classes) = (vec![Field::new("image", DType::String, [])], Vec::new());
        if root.is_dir() {
            let key = |file: &PathBuf| {
                (class_of(file, root).map(ToOwned::to_owned), file.parent().map(|folder| folder.as_os_str().to_owned()))
            };
            files.sort_by_cached_key(key);
        }
        if root.is_dir() && files.iter().any(|file| class_of(file, root).is_some()) {
            fields.push(Field::new("label", DType::String, []));
            for entry in fs::read_dir(root)? {
                let (path, name) =
                    entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
                classes.extend((path.is_dir() && !name.starts_with('.') && name != "__MACOSX").then_some(name));
            }
        }
        Ok(Self { root: root.into(), files, fields, classes })
    }
}

impl Reader for Images {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn pieces(&self, wanted: &[usize], _: Pace) -> Result<Pieces> {
        let cell = |field: usize, file: &PathBuf| {
            let text = if field == 0 { Some(file.as_os_str()) } else { class_of(file, &self.root) };
            ensure!(text.is_some(), "{} is in no subfolder, so it has no class; move it", file.display());
            Ok(text.unwrap_or_default().as_encoded_bytes().to_vec())
        };
        let column = |&field: &usize| {
            Tensor::from_strings(
                [self.files.len()],
                self.files.iter().map(|file| cell(field, file).map(Into::into)).collect::<Result<_>>()?,
            )
        };
        let content = Content::Arrays(wanted.iter().map(column).collect::<Result<_>>()?);
        let block = Block { content, places: Places::counting("image", 1, self.files.len()) };
        Ok(Box::new([Ok(ready(block))].into_iter()))
    }

    fn hash(&self, hasher: &mut dyn Hasher) -> Result<()> {
        let step = self.files.len().div_ceil(HASHED_FILES);
        for (at, file) in self.files.iter().enumerate() {
            let name = file.strip_prefix(&self.root).map(Path::as_os_str).ok().or(file.file_name());
            let about = fs::metadata(file).context(|| file.display())?;
            hasher.write(name.unwrap_or_default().as_encoded_bytes());
            hasher.write(&about.len().to_le_bytes());
            if at % step == 0 && about.is_file() {
                hasher.write(&fs::read(file).context(|| file.display())?);
            }
        }
        Ok(())
    }
}
