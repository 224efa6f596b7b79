//! Which files a path, a folder or a pattern stands for.

use std::io;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, bail, ensure, error};
use walkdir::{DirEntry, WalkDir};

use super::Format;
use crate::extension;
use crate::file::Extent;
use crate::images::is_image;

/// Real folders are a few deep.
const MAX_DEPTH: usize = 32;

pub enum Listing {
    /// At least one.
    Shards(Vec<PathBuf>),
    /// The folder whose subfolders are classes, or else the first image, and all the images.
    Images(PathBuf, Vec<PathBuf>),
}

impl Listing {
    pub fn of(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let paths = paths.iter().map(|path| expand(path.as_ref())).collect::<Result<Vec<_>>>()?.concat();
        ensure!(!paths.is_empty(), "a data set needs at least one file");
        if paths.iter().all(|path| is_image(path) && path.is_file()) {
            return Ok(Self::Images(paths[0].clone(), paths));
        }
        let mut shards = Vec::new();
        for path in &paths {
            if !path.is_dir() {
                shards.push(path.clone());
                continue;
            }
            let (images, others): (Vec<_>, Vec<_>) = walk(path)?.into_iter().partition(|file| is_image(file));
            let found = shards_among(others, images.len());
            if images.len() >= found.len().max(1) {
                ensure!(paths.len() == 1, "{}: a folder of images cannot be joined with other data", path.display());
                return Ok(Self::Images(path.clone(), images));
            }
            ensure!(!found.is_empty(), "{}: the folder holds no images and no data files", path.display());
            shards.extend(found);
        }
        Ok(Self::Shards(shards))
    }
}

/// The data files among a folder's files. A damaged one counts, so that it is reported.
fn shards_among(mut files: Vec<PathBuf>, images: usize) -> Vec<PathBuf> {
    let is_marked = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"));
    // Opening each of a million annotation files beside as many images would take minutes.
    files.retain(|path| !is_marked(path) && (images < 2 || !matches!(&*extension(path), "txt" | "xml" | "json")));
    let formats = Vec::from_iter(files.iter().map(|path| Extent::open(path).and_then(|file| Format::of(path, &file))));
    // Beside files of another format, `.json` files describe the data.
    let is_json = |path: &Path| extension(path) == "json";
    let has_others = files.iter().zip(&formats).any(|(path, format)| !is_json(path) && matches!(format, Ok(Some(_))));
    let counts = |(path, format): &(PathBuf, Result<Option<Format>>)| match format {
        Ok(format) => format.is_some() && !(has_others && is_json(path)),
        Err(_) => path.metadata().map_or(true, |about| about.len() > 0),
    };
    files.into_iter().zip(formats).filter(counts).map(|(path, _)| path).collect()
}

/// The files in a folder and below it that are not hidden, in order.
fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        entry.depth() == 0 || !(name.starts_with(b".") || name == b"__MACOSX" || name == b"_temporary")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry.map_err(io::Error::from).context(|| folder.display())?;
        ensure!(entry.depth() <= MAX_DEPTH, "{}: folders are nested deeper than {MAX_DEPTH}", folder.display());
        files.extend((!entry.file_type().is_dir()).then(|| entry.into_path()));
    }
    Ok(files)
}

/// A path itself or, if nothing has that name and it is a pattern, what matches it in order.
pub fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    let Some(pattern) = path.to_str().filter(|name| name.contains(['*', '?', '[']) && !path.exists()) else {
        return Ok(vec![path.into()]);
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(|cause| error!(InvalidArgument, "{pattern}: {cause}"))?;
    let found = matches.collect::<Result<Vec<_>, _>>().map_err(|cause| error!(PermissionDenied, "{cause}"))?;
    if found.is_empty() {
        bail!(NotFound, "no file matches {pattern}");
    }
    Ok(found)
}
