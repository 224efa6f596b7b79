//! Reading a dataset through: all of it for training and evaluation, or a stretch at a time for results.

use std::ops::Range;

use ringstep_data::{Block, Format, Pace, Places, Rows, Spool, free_memory, held_bytes};
use ringstep_runtime::Context as Runtime;
use ringstep_tensor::{Context, DType, Result, Tensor, bail, ensure};

use super::binding::{Binding, Form, Input};
use super::classes::Roll;
use super::column::{Column, Finish, decode_file};
use super::convert::to_shape;
use super::images::Decoder;
use super::{Dataset, LabelSpec};

/// The share of free memory that rows may stay in. Joining their blocks takes as much again.
const MEMORY_SHARE: usize = 4;
/// What a thread that decodes should find in that share.
const ROOM_PER_THREAD: usize = 16 << 20;
/// A block and what it is decoded to should stay in the second-level cache.
const BLOCK_BYTES: usize = 512 << 10;

/// What reading may use.
#[derive(Clone, Copy)]
pub struct Means {
    /// The bytes of rows that may stay in memory.
    pub room: usize,
    pub threads: usize,
    /// How many processes share each batch.
    pub processes: usize,
}

impl Means {
    fn pace(self, whole_bytes: usize) -> Pace {
        Pace { block_bytes: (self.room / 32).clamp(1 << 10, BLOCK_BYTES), whole_bytes, threads: self.threads }
    }
}

impl Dataset {
    pub(crate) fn means(&self, context: &Runtime) -> Means {
        let processes = context.process_count();
        let sharers = std::thread::available_parallelism().map_or(1, usize::from).min(processes);
        let room = self.memory.unwrap_or_else(|| free_memory(sharers) / MEMORY_SHARE);
        Means { room, threads: context.threads().min(room / ROOM_PER_THREAD).max(1), processes }
    }
}

/// Checked rows, which can be had in any order: those of each input, and then those of any label.
pub struct Loaded {
    pub columns: Vec<Column>,
    pub places: Places,
    /// How many of `places` come before these rows.
    pub first: usize,
    pub means: Means,
}

impl Loaded {
    /// Where a row is, as its author would look for it.
    pub fn place(&self, row: usize) -> String {
        self.places.name(self.first + row)
    }

    /// The same for some rows.
    pub fn span(&self, rows: Range<usize>) -> String {
        format!("{} to {}", self.place(rows.start), self.place(rows.end - 1))
    }
}

impl Binding<'_> {
    /// Whether an input's rows are smaller as they are stored, and of one dtype throughout.
    fn is_narrow(&self, input: &Input) -> bool {
        let stored = || self.data.source.fields()[self.wanted[input.fields[0]]].dtype;
        self.is_one_block() && stored().size() < input.info.dtype.size()
    }

    fn column(&self, input: &Input, kept: Rows) -> Result<Column> {
        let are_paths = self.data.source.format() == Format::Images;
        let finish = match input.form {
            Form::Array | Form::Columns(_) => Finish::Cast,
            Form::Files => Finish::Files,
            Form::Images(options) => {
                let first = || {
                    ensure!(kept.shape()[0] > 0, "there are no rows");
                    let first = kept.read(0..1)?;
                    let image = &first.strings()?[0];
                    match are_paths {
                        true => decode_file(image, |file| ringstep_images::decode(file, 0)),
                        false => ringstep_images::decode(image, 0).context(|| "the first image"),
                    }
                };
                Finish::Images(
                    Decoder::new(input.info, options, first).map_err(|error| self.data.locate(error))?,
                    are_paths,
                )
            }
        };
        Ok(Column::new(kept, finish, input.info.dtype))
    }

    /// Reads and checks every row. Also gives the class names that the labels stand for.
    pub fn load(
        &self,
        label: Option<&LabelSpec>,
        known: &[String],
        trains: bool,
        means: Means,
    ) -> Result<(Loaded, Vec<String>)> {
        let (data, source, pace) = (self.data, &self.data.source, means.pace(means.room));
        let in_place = |input: &Input| source.in_place(self.wanted[input.fields[0]], &self.wanted, pace);
        let in_place = Vec::from_iter(self.inputs.iter().map(in_place));
        let label = label.map(|spec| (spec, self.holds_names(spec, known)));
        let convert = |block: &Block| {
            let inputs = self.inputs.iter().zip(&in_place);
            let inputs =
                inputs.map(|(input, rows)| self.convert(input, block, rows.is_some() || self.is_narrow(input)));
            inputs
                .chain(label.map(|(spec, holds_names)| self.labels(block, spec, holds_names)))
                .collect::<Result<Vec<_>>>()
        };

        // The caller's own arrays and the paths of images are in memory already.
        let is_given = matches!(source.format(), Format::Arrays | Format::Images);
        let (mut room, mut places, mut roll) =
            (if is_given { usize::MAX / 2 } else { means.room }, Places::default(), Roll::default());
        let mut spools = Vec::from_iter((0..self.inputs.len() + label.iter().len()).map(|_| Spool::default()));
        source.scan(&self.wanted, pace, &convert, &mut |mut parts: Vec<Tensor>, block_places| {
            if let (Some((spec, true)), Some(names)) = (label, parts.last_mut()) {
                *names = roll.index(names, &block_places, spec).map_err(|error| data.locate(error))?;
            }
            let counts = || parts.iter().filter_map(|part| part.shape().first());
            let is_even = counts().min() == counts().max() || self.is_one_block();
            ensure!(
                is_even,
                "{}: the arrays at {} differ in their numbers of rows",
                data.title(),
                block_places.name(0)
            );
            places.append(block_places);
            for (at, (spool, part)) in spools.iter_mut().zip(parts).enumerate() {
                // Rows that stay in their file leave only their shape.
                let part = if in_place.get(at).is_some_and(Option::is_some) {
                    Tensor::zeros(part.dtype(), part.shape().with(0, 0))?
                } else {
                    part
                };
                spool.push(part, &mut room).map_err(|error| data.locate(error))?;
            }
            Ok(())
        })?;

        let (mut spools, mut columns, mut classes) = (spools.into_iter(), Vec::new(), Vec::new());
        for ((input, in_place), spool) in self.inputs.iter().zip(in_place).zip(spools.by_ref()) {
            let spooled = spool.finish()?;
            let kept = in_place.map(|rows| rows.with_row_shape(&spooled.shape()[1..])).transpose()?;
            columns.push(self.column(input, kept.unwrap_or(spooled))?);
        }
        if let Some(((spec, holds_names), spool)) = label.zip(spools.next()) {
            let (mut finish, kept) = (Finish::Cast, spool.finish()?);
            ensure!(kept.shape()[0] > 0, "{} has no rows", data.title());
            if holds_names {
                (classes, finish) =
                    roll.close(spec, known, source.classes(), trains).map_err(|error| data.locate(error))?;
            }
            let labels = Column::new(kept, finish, spec.dtype());
            spec.check_shape(labels.shape(), &spec.output.shape).map_err(|error| data.locate(error))?;
            columns.push(labels);
        }
        let (mut room, place) = (room.min(means.room), |row| format!("{}: {}", data.title(), places.name(row)));
        // Labels come first, since they are small.
        let mut columns = columns
            .into_iter()
            .rev()
            .map(|column| column.settle(&mut room, means, &place))
            .collect::<Result<Vec<_>>>()?;
        columns.reverse();
        Ok((Loaded { columns, places, first: 0, means }, classes))
    }

    /// Calls `take` with one stretch of rows after another, and whether it is the last. All but that are whole batches.
    pub fn stream(&self, size: usize, means: Means, mut take: impl FnMut(&Loaded, bool) -> Result<()>) -> Result<()> {
        let (data, is_whole) = (self.data, size == usize::MAX);
        let convert = |block: &Block| {
            self.inputs
                .iter()
                .map(|input| self.convert(input, block, self.is_narrow(input)))
                .collect::<Result<Vec<_>>>()
        };
        let mut loaded = Loaded { columns: Vec::new(), places: Places::default(), first: 0, means };
        let (mut waiting, mut rows, mut bytes) = (vec![Vec::new(); self.inputs.len()], 0, 0);
        let pace = means.pace(if is_whole { usize::MAX } else { means.room });
        data.source.scan(&self.wanted, pace, &convert, &mut |parts: Vec<Tensor>, places| {
            loaded.places.append(places);
            let counts = Vec::from_iter(parts.iter().filter_map(|part| part.shape().first().copied()));
            if bytes > 2 * means.room && is_whole && rows > 0 {
                bail!(
                    ResourceExhausted,
                    "{} is too large for one call; give a batch size (--batch-size)",
                    data.title()
                );
            }
            (rows, bytes) = (rows + counts.first().unwrap_or(&0), bytes + parts.iter().map(held_bytes).sum::<usize>());
            waiting.iter_mut().zip(parts).for_each(|(earlier, part)| earlier.push(part));
            let is_even = counts.iter().min() == counts.iter().max();
            ensure!(is_even || self.is_one_block(), "{}: the arrays differ in their numbers of rows", data.title());
            if rows <= size || !is_even {
                return Ok(());
            }
            let due = (rows - 1) / size * size;
            let cut = |parts: &mut Vec<Tensor>| {
                let all = joined(parts)?;
                let [ready, rest] = [0..due, due..rows]
                    .map(|range| if all.shape().rank() > 0 { all.rows(range) } else { Ok(all.clone()) });
                *parts = vec![rest?];
                ready
            };
            loaded.columns = self.columns_of(waiting.iter_mut().map(cut), means)?;
            take(&loaded, false)?;
            (loaded.first, rows) = (loaded.first + due, rows - due);
            Ok(())
        })?;
        loaded.columns = self.columns_of(waiting.into_iter().map(|parts| joined(&parts)), means)?;
        take(&loaded, true)
    }

    fn columns_of(&self, tensors: impl Iterator<Item = Result<Tensor>>, means: Means) -> Result<Vec<Column>> {
        let column = |(input, tensor): (&Input, Result<Tensor>)| {
            let column = self.column(input, tensor.map_err(|error| self.data.locate(error))?.into())?;
            // Only scalars are finished now. The rest is as a batch needs it, while the one before it is computed.
            column.settle(&mut 0, means, &|_| String::new())
        };
        self.inputs.iter().zip(tensors).map(column).collect()
    }

    /// The inputs of one call on all the rows.
    pub fn whole(&self, loaded: &Loaded) -> Result<Vec<Tensor>> {
        let place = |row| format!("{}: {}", self.data.title(), loaded.place(row));
        let tensor = |(Input { info, .. }, column): (&Input, &Column)| {
            let advice = |error: ringstep_tensor::Error| match error.code() {
                ringstep_tensor::Code::ResourceExhausted => error.context("without a batch size (--batch-size)"),
                _ => error,
            };
            let tensor = column.whole(loaded.means.threads, &place).map_err(advice)?;
            to_shape(&tensor, info, false)
                .context(|| format!("{} does not fit the input `{}`", self.data.title(), info.name))
        };
        self.inputs.iter().zip(&loaded.columns).map(tensor).collect()
    }

    /// The inputs of one call, if the dataset is arrays in memory. This is the path of every small call.
    pub fn given(&self) -> Result<Option<Vec<Tensor>>> {
        let mut tensors = None;
        if self.data.source.format() == Format::Arrays {
            let convert = |block: &Block| self.inputs.iter().map(|input| self.convert(input, block, false)).collect();
            let pace = Pace { block_bytes: usize::MAX, whole_bytes: usize::MAX, threads: 1 };
            self.data.source.scan(&self.wanted, pace, &convert, &mut |parts, _| {
                tensors = Some(parts);
                Ok(())
            })?;
        }
        Ok(tensors)
    }

    fn holds_names(&self, spec: &LabelSpec, known: &[String]) -> bool {
        let &[only] = &self.label[..] else { return false };
        // In text, a number may be the name of a class.
        let may_be_names =
            self.data.source.format() == Format::Csv && known.iter().any(|name| name.parse::<f64>().is_ok());
        spec.loss.classifies() && (may_be_names || self.data.source.fields()[self.wanted[only]].dtype == DType::String)
    }
}

/// Parts as one tensor. A scalar stands for all rows.
fn joined(parts: &[Tensor]) -> Result<Tensor> {
    match parts {
        [first, rest @ ..] if rest.is_empty() || first.shape().rank() == 0 => {
            ensure!(rest.iter().all(|other| other == first), "a scalar changes from one part of the data to the next");
            Ok(first.clone())
        }
        _ => Tensor::concat_rows(parts),
    }
}
