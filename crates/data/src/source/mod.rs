//! A data set: its fields, and a scan over its rows.

mod arrays;
mod files;
mod format;

use std::fmt::Debug;
use std::hash::Hasher;
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringstep_tensor::{Context, DType, Error, Result, Shape, bail, ensure};

pub use self::arrays::Batches;
use self::arrays::Given;
use self::files::Listing;
pub use self::files::expand;
pub use self::format::Format;
use crate::block::{Piece, Pieces};
use crate::file::Extent;
use crate::images::Images;
use crate::{Arrays, Block, Places, Rows, parallel};

/// An array, a column or a feature.
#[derive(Clone, Debug)]
pub struct Field {
    /// One that the file does not name is called by its position, from `1`.
    pub name: String,
    /// What its first rows hold. In a text format, later rows may hold other kinds of numbers.
    pub dtype: DType,
    /// The shape of one row.
    pub row: Shape,
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, dtype: DType, row: impl Into<Shape>) -> Self {
        Self { name: name.into(), dtype, row: row.into() }
    }
}

/// How much memory and how many threads a scan uses. The rows that it gives do not depend on this.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// About how much of a file makes one block.
    pub block_bytes: usize,
    /// A NumPy file whose arrays take no more than this is one block, whatever their shapes.
    pub whole_bytes: usize,
    /// The most threads that decode.
    pub threads: usize,
}

/// One file, or what stands in for one.
pub(crate) trait Reader: Debug + Send + Sync {
    fn fields(&self) -> &[Field];

    /// The fields at the positions `wanted`, which are distinct.
    fn pieces(&self, wanted: &[usize], pace: Pace) -> Result<Pieces>;

    fn has_header(&self) -> bool {
        true
    }

    fn in_place(&self, _field: usize, _wanted: &[usize], _pace: Pace) -> Option<Rows> {
        None
    }

    fn classes(&self) -> &[String] {
        &[]
    }

    /// Hashes the content, unless that is a file's bytes.
    fn hash(&self, _hasher: &mut dyn Hasher) -> Result<()> {
        Ok(())
    }
}

/// A data set that can be scanned any number of times. Every error names its file.
#[derive(Debug)]
pub struct Source {
    format: Format,
    first: Box<dyn Reader>,
    /// The first file stays open. The others are opened in turn, since there may be thousands.
    open: Option<Extent>,
    /// Empty for arrays in memory, and the folder for images.
    paths: Vec<Arc<Path>>,
}

impl Source {
    /// Opens files, folders or patterns such as `train-*.parquet` as one data set. Only its start is read.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let files = match Listing::of(paths)? {
            Listing::Shards(files) => files,
            Listing::Images(root, files) => {
                let first = Box::new(Images::new(&root, files).context(|| root.display())?);
                return Ok(Self { format: Format::Images, first, open: None, paths: vec![root.into()] });
            }
        };
        let (format, file, first) = open_file(&files[0]).context(|| files[0].display())?;
        Ok(Self { format, first, open: Some(file), paths: files.into_iter().map(PathBuf::into).collect() })
    }

    /// Arrays in memory.
    pub fn of_arrays(arrays: Arrays) -> Self {
        Self {
            format: Format::Arrays,
            first: Box::new(Given::Whole(Given::fields_of(&arrays), arrays)),
            open: None,
            paths: Vec::new(),
        }
    }

    /// Batches of arrays. `start` is called for each scan, and must give the same ones.
    pub fn of_batches(start: impl Fn() -> Batches + Send + Sync + 'static) -> Result<Self> {
        let first = Box::new(Given::in_batches(Box::new(start))?);
        Ok(Self { format: Format::Batches, first, open: None, paths: Vec::new() })
    }

    /// What kind of data it is.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The first file, or the folder of images.
    pub fn path(&self) -> Option<&Path> {
        self.paths.first().map(|path| &**path)
    }

    /// The number of files that hold rows one after the other.
    pub fn shards(&self) -> usize {
        self.paths.len()
    }

    /// The fields of the first file. The last of a TFRecord file is the record itself.
    pub fn fields(&self) -> &[Field] {
        self.first.fields()
    }

    /// Whether the file names its fields.
    pub fn has_header(&self) -> bool {
        self.first.has_header()
    }

    /// The names of a folder of images' subfolders, empty ones too.
    pub fn classes(&self) -> &[String] {
        self.first.classes()
    }

    /// The field with exactly this name or else, unless it is an array, with this name but for case, spaces and
    /// underscores.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        let found = find(self.fields(), name, self.format);
        found.map_err(|error| self.path().into_iter().fold(error, |error, path| error.context(path.display())))
    }

    /// A field that a scan of `wanted` would cut into blocks, if its file holds it in a form that needs no copy.
    pub fn in_place(&self, field: usize, wanted: &[usize], pace: Pace) -> Option<Rows> {
        self.first.in_place(field, wanted, pace).filter(|_| self.paths.len() == 1)
    }

    /// A hash of the content, which does not depend on where the files lie.
    pub fn fingerprint(&self) -> Result<u64> {
        let mut hasher = twox_hash::XxHash3_64::new();
        self.first.hash(&mut hasher)?;
        for (shard, path) in self.paths.iter().enumerate().filter(|_| self.open.is_some()) {
            let mut hash_file = || -> Result<()> {
                let file = self.open.clone().filter(|_| shard == 0).map_or_else(|| Extent::open(path), Ok)?;
                hasher.write(&file.length().to_le_bytes());
                let mut file = file.buffered();
                while let bytes @ [_, ..] = file.fill_buf()? {
                    let count = bytes.len();
                    hasher.write(bytes);
                    file.consume(count);
                }
                Ok(())
            };
            hash_file().context(|| path.display())?;
        }
        Ok(hasher.finish())
    }

    /// Passes blocks of the distinct fields `wanted` through `convert`, on several threads, and then to `consume` in
    /// order. There is at least one block.
    pub fn scan<T: Send>(
        &self,
        wanted: &[usize],
        pace: Pace,
        convert: &(dyn Fn(&Block) -> Result<T> + Sync),
        consume: &mut dyn FnMut(T, Places) -> Result<()>,
    ) -> Result<()> {
        let pieces = (0..self.paths.len().max(1)).flat_map(|shard| {
            let pieces = self.pieces(shard, wanted, pace).unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
            pieces.map(move |piece| (self.paths.get(shard), piece))
        });
        let work = |(path, piece): (Option<&Arc<Path>>, Result<Piece>)| {
            let locate = |error: Error| path.into_iter().fold(error, |error, path| error.context(path.display()));
            let mut block = piece.and_then(|decode| decode()).map_err(locate)?;
            let converted = convert(&block).map_err(locate)?;
            path.into_iter().filter(|_| self.paths.len() > 1).for_each(|path| block.places.set_file(path));
            Ok((converted, block.places))
        };
        parallel::in_order(pieces, pace.threads, work, |(converted, places)| consume(converted, places))
    }

    fn pieces(&self, shard: usize, wanted: &[usize], mut pace: Pace) -> Result<Pieces> {
        if self.paths.len() > 1 {
            // Several shards are read at once.
            pace.whole_bytes = 0;
        }
        if shard == 0 {
            return self.first.pieces(wanted, pace);
        }
        let ((format, _, reader), first) = (open_file(&self.paths[shard])?, self.paths[0].display());
        ensure!(format == self.format, "it is {format}, and {first} is {}; shards must have one format", self.format);
        let (ours, theirs) = (self.fields(), reader.fields());
        let by_position = !self.has_header() || (format == Format::Numpy && ours.len() == 1);
        ensure!(self.has_header() == reader.has_header(), "only one of it and {first} has a header");
        ensure!(
            !by_position || ours.len() == theirs.len(),
            "it has {} fields, and {first} has {}",
            theirs.len(),
            ours.len()
        );
        let matching = |&at: &usize| {
            let Field { name, row, .. } = &ours[at];
            let is_same = theirs.get(at).is_some_and(|other| by_position || other.name == *name);
            let Some(found) = (if is_same { Some(at) } else { find(theirs, name, format)? }) else {
                bail!(NotFound, "it lacks `{name}`, which {first} has");
            };
            let other = &theirs[found].row;
            ensure!(other == row, "a row of its `{name}` has the shape {other}, and in {first} it has {row}");
            Ok(found)
        };
        let wanted = wanted.iter().map(matching).collect::<Result<Vec<_>>>()?;
        let distinct = std::collections::HashSet::<_>::from_iter(&wanted).len();
        ensure!(distinct == wanted.len(), "one of its columns matches two of those in {first}; rename one");
        reader.pieces(&wanted, pace)
    }
}

fn open_file(path: &Path) -> Result<(Format, Extent, Box<dyn Reader>)> {
    let file = Extent::open(path)?;
    let format = Format::of(path, &file)?.unwrap_or(Format::Csv);
    Ok((format, file.clone(), format.reader(path, file)?))
}

fn find(fields: &[Field], name: &str, format: Format) -> Result<Option<usize>> {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&character| !character.is_whitespace() && character != '_').flat_map(char::to_lowercase)
    }
    let matching = |same: &dyn Fn(&str) -> bool| {
        let mut found = (0..fields.len()).filter(|&at| same(&fields[at].name));
        found.next().map(|first| (first, found.next()))
    };
    let loosely = || matching(&|other| folded(other).eq(folded(name))).filter(|_| !format.holds_arrays());
    match matching(&|other| other == name).or_else(loosely) {
        Some((first, Some(second))) => {
            let (first, second) = (&fields[first].name, &fields[second].name);
            bail!(InvalidArgument, "two columns, `{first}` and `{second}`, both match `{name}`; rename one")
        }
        found => Ok(found.map(|(only, _)| only)),
    }
}
