//! All the rows of one input or label, and what is still to be done to them when a batch needs them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ringstep_data::{Rows, for_each};
use ringstep_format::files;
use ringstep_tensor::{Context, DType, Result, Shape, Tensor};

use super::Means;
use super::images::Decoder;

/// What a file is taken to hold when chunks are sized.
const USUAL_FILE_BYTES: usize = 256 << 10;

/// What turns kept rows into what a step takes. It is put off where the result is the larger.
pub(super) enum Finish {
    Cast,
    /// From indices to these class numbers, and perhaps on to one-hot rows of this width.
    Classes(Vec<i32>, Option<usize>),
    /// From paths to the files' bytes.
    Files,
    /// From images, or their paths if told so, to pixels.
    Images(Decoder, bool),
}

pub struct Column {
    kept: Rows,
    finish: Finish,
    dtype: DType,
    shape: Shape,
}

fn path_in(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Passes the bytes of the file at `path` to `decode`. Any error names the file.
pub(super) fn decode_file<T>(path: &[u8], decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    decode(&files::read(path_in(path))?).context(|| path_in(path).display())
}

impl From<Tensor> for Column {
    fn from(tensor: Tensor) -> Self {
        let dtype = tensor.dtype();
        Self::new(tensor.into(), Finish::Cast, dtype)
    }
}

impl Column {
    pub(super) fn new(kept: Rows, finish: Finish, dtype: DType) -> Self {
        let own = &kept.shape()[..];
        let shape = match &finish {
            Finish::Classes(_, Some(width)) => {
                [own.strip_suffix(&[1]).filter(|rest| !rest.is_empty()).unwrap_or(own), &[*width]].concat().into()
            }
            Finish::Images(decoder, _) => [&own[..1], &decoder.shape()[..]].concat().into(),
            _ => kept.shape().clone(),
        };
        Self { kept, finish, dtype, shape }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// All of it, if it is in memory with nothing left to do.
    pub fn resident(&self) -> Option<&Tensor> {
        self.kept.in_memory().filter(|tensor| matches!(self.finish, Finish::Cast) && tensor.dtype() == self.dtype)
    }

    /// Its rows in parts, if they are kept as floats.
    pub fn kept_floats(&self) -> impl Iterator<Item = Tensor> {
        self.kept.dtype().is_float().then(|| self.kept.parts()).into_iter().flatten().map_while(Result::ok)
    }

    /// The paths, if it is a folder's images.
    pub fn paths(&self) -> Option<&Tensor> {
        self.kept.in_memory().filter(|_| matches!(self.finish, Finish::Files | Finish::Images(_, true)))
    }

    /// A stand-in for a batch, which costs no memory.
    pub fn blank(&self) -> Result<Tensor> {
        self.resident().cloned().map_or_else(|| Tensor::zeros(self.dtype, self.shape.with(0, 0)), Ok)
    }

    /// About how much memory a row takes on its way to a step.
    pub fn row_bytes(&self) -> usize {
        let finished = self.shape.iter().skip(1).product::<usize>() * self.dtype.size();
        if let Finish::Files = self.finish { USUAL_FILE_BYTES } else { self.kept.row_bytes().max(finished) }
    }

    /// Finishes every row now if there is `room` for that, so that it is not done again in each epoch.
    pub(super) fn settle(
        self,
        room: &mut usize,
        means: Means,
        place: &(dyn Fn(usize) -> String + Sync),
    ) -> Result<Self> {
        let bytes = self.row_bytes().saturating_mul(self.shape.first().copied().unwrap_or(1));
        // In a job, each process reads only the files that it needs.
        let is_shared = means.processes > 1 && matches!(self.finish, Finish::Files | Finish::Images(..));
        let is_due = self.resident().is_none() && (self.shape.rank() == 0 || (bytes <= *room && !is_shared));
        let Some(kept) = self.kept.in_memory().filter(|_| is_due) else { return Ok(self) };
        *room = room.saturating_sub(bytes);
        self.finished(kept, means.threads, place).map(Self::from)
    }

    /// Every row, however much memory that takes.
    pub fn whole(&self, threads: usize, place: &(dyn Fn(usize) -> String + Sync)) -> Result<Tensor> {
        let kept = self.kept.in_memory().cloned().map_or_else(|| self.kept.read(0..self.shape[0]), Ok)?;
        self.finished(&kept, threads, place)
    }

    /// These rows in this order. `place` names a row for messages.
    pub fn fetch(&self, rows: &[usize], threads: usize, place: &(dyn Fn(usize) -> String + Sync)) -> Result<Tensor> {
        self.finished(&self.kept.pick(rows)?, threads, &|at| place(rows[at]))
    }

    fn finished(&self, kept: &Tensor, threads: usize, place: &(dyn Fn(usize) -> String + Sync)) -> Result<Tensor> {
        let shape = kept.shape().first().map_or_else(Shape::scalar, |&rows| self.shape.with(0, rows));
        match &self.finish {
            Finish::Cast => kept.cast(self.dtype),
            Finish::Classes(numbers, one_hot) => {
                let classes = kept.values::<i32>()?.iter().map(|&index| numbers[index as usize]);
                let Some(width) = *one_hot else {
                    return Tensor::new(shape, &Vec::from_iter(classes))?.cast(self.dtype);
                };
                let mut hot = Tensor::zeros(DType::F32, shape)?;
                let rows = hot.values_mut::<f32>()?.chunks_mut(width.max(1));
                rows.zip(classes).for_each(|(row, class)| row[class as usize] = 1.0);
                hot.cast(self.dtype)
            }
            Finish::Files => {
                let mut contents = vec![Default::default(); kept.count()];
                for_each(contents.iter_mut().zip(kept.strings()?), threads, |(content, path)| {
                    files::read(path_in(path)).map(|bytes| *content = bytes.into())
                })?;
                Tensor::from_strings(shape, contents)
            }
            Finish::Images(decoder, are_paths) => Tensor::filled_by(self.dtype, shape, |pixels| {
                let targets = pixels.chunks_mut(decoder.shape().count() * self.dtype.size());
                for_each(targets.zip(kept.strings()?).enumerate(), threads, |(at, (target, image))| match are_paths {
                    true => decode_file(image, |file| decoder.decode(file, target)),
                    false => decoder.decode(image, target).context(|| place(at)),
                })
            }),
        }
    }
}
