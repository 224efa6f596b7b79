//! Which fields of a dataset make each input, and how a block of them is converted.

use std::collections::HashMap;

use ringstep_data::{Block, Content, Format};
use ringstep_tensor::{Context, DType, Result, Shape, Tensor, ensure};

use super::convert::{check_dtype, side_by_side, to_dtype, to_shape};
use super::matching::{row_shape, takes_images};
use super::{Dataset, ImageOptions};
use crate::listed;
use crate::model::{Entry, InputColumns, Names, TensorInfo};

/// How fields become an input.
pub(super) enum Form {
    /// One field keeps its shape.
    Array,
    /// The fields, side by side, fill a row of this shape.
    Columns(Shape),
    /// One field holds paths, and the input takes the files' bytes.
    Files,
    /// One field holds images, or their paths, which are decoded when they are needed.
    Images(ImageOptions),
}

pub(super) struct Input<'a> {
    pub info: &'a TensorInfo,
    /// Indices into the wanted fields.
    pub fields: Vec<usize>,
    pub form: Form,
}

/// A dataset's fields, matched to the inputs of an entry point.
pub struct Binding<'a> {
    pub(super) data: &'a Dataset,
    /// The positions of the fields that are read.
    pub(super) wanted: Vec<usize>,
    pub(super) inputs: Vec<Input<'a>>,
    /// Indices into the wanted fields.
    pub(super) label: Vec<usize>,
    /// Whether the first axis may have any size.
    batched: bool,
    /// What training stores, so that later data is read in the same way.
    pub columns: Vec<InputColumns>,
}

impl Dataset {
    /// Matches an entry's inputs, and a label if one is read. `trains` tells whether the columns will be stored.
    pub(crate) fn bind<'a>(
        &'a self,
        entry: &'a Entry,
        label: Option<&str>,
        names: &Names,
        batched: bool,
        trains: bool,
    ) -> Result<Binding<'a>> {
        let excluded = match label {
            Some(label) => self.label_positions(label)?,
            None => names.label().and_then(|label| self.label_positions(label).ok()).unwrap_or_default(),
        };
        let (mut wanted, mut indices) = (Vec::new(), HashMap::new());
        let mut want = |&position: &usize| {
            *indices.entry(position).or_insert_with(|| {
                wanted.push(position);
                wanted.len() - 1
            })
        };
        let (mut inputs, mut columns) = (Vec::new(), Vec::new());
        for (info, positions) in entry.inputs.iter().zip(self.match_inputs(entry, &excluded, names, trains)?) {
            let stored = names.stored(&info.name, entry.inputs.len() == 1).and_then(|stored| stored.images);
            let form = self.form(info, &positions, self.images.or(stored.unwrap_or_default()))?;
            let has_names = self.is_table() && self.source.has_header() && self.source.format() != Format::Images;
            let named = positions.iter().filter(|&&at| has_names && Some(at) != self.record_position());
            let stored = InputColumns {
                input: info.name.clone(),
                columns: named.map(|&position| self.name(position).into()).collect(),
                images: if let Form::Images(options) = form { Some(options) } else { None },
            };
            columns.extend((!stored.columns.is_empty() || stored.images.is_some()).then_some(stored));
            inputs.push(Input { info, fields: positions.iter().map(&mut want).collect(), form });
        }
        let decodes = inputs.iter().any(|input| matches!(input.form, Form::Images(_)));
        ensure!(
            decodes || self.images == ImageOptions::default(),
            "{}: an image size or a pixel range is given, but no input takes images that have to be decoded",
            self.title()
        );
        let label = excluded.iter().filter(|_| label.is_some()).map(&mut want).collect();
        Ok(Binding { data: self, wanted, inputs, label, batched, columns })
    }

    fn form(&self, input: &TensorInfo, positions: &[usize], images: ImageOptions) -> Result<Form> {
        let (fields, is_string) = (self.source.fields(), input.dtype == DType::String);
        match (self.source.format(), positions) {
            (Format::Images, _) => return Ok(if is_string { Form::Files } else { Form::Images(images) }),
            (format, _) if format.holds_arrays() => return Ok(Form::Array),
            (format, &[only]) if takes_images(input, &fields[only], format) => return Ok(Form::Images(images)),
            (_, &[only]) if self.keeps_shape(input, only) => return Ok(Form::Array),
            _ => {}
        }
        let count = self.width(positions);
        let row = row_shape(input, count);
        let values = if count == positions.len() { String::new() } else { format!(" with {count} values") };
        ensure!(
            row.is_some(),
            "{}: {} {}s{values} do not fill a row of the input `{}`, which has the shape {}; add what is missing, or \
             ignore what is no input. They are {}",
            self.title(),
            positions.len(),
            self.part(),
            input.name,
            input.shape,
            listed(positions.iter().map(|&position| self.name(position)))
        );
        Ok(Form::Columns(row.unwrap_or_default()))
    }
}

impl Binding<'_> {
    fn name(&self, field: usize) -> &str {
        self.data.name(self.wanted[field])
    }

    /// A block's rows of an input. An array of a narrower dtype than the input's keeps it, and is cast later.
    pub(super) fn convert(&self, input: &Input, block: &Block, keeps_dtype: bool) -> Result<Tensor> {
        let (Input { info, fields, form }, part) = (input, self.data.part());
        let place = || format!("the {part} `{}` does not fit the input `{}`", self.name(fields[0]), info.name);
        match form {
            Form::Images(_) => block.field(fields[0]),
            Form::Files => {
                let paths = block.field(fields[0])?;
                let is_single =
                    !self.batched && paths.count() == 1 && !info.shape.admits(&[1]) && info.shape.admits(&[]);
                if is_single { paths.reshape([]) } else { to_shape(&paths, info, self.is_cut()).context(place) }
            }
            Form::Array => {
                let array = to_shape(&block.field(fields[0])?, info, self.is_cut()).context(place)?;
                check_dtype(&array, info.dtype, &block.places).context(place)?;
                if keeps_dtype { Ok(array) } else { array.cast(info.dtype) }
            }
            Form::Columns(row) => {
                let values = self.columns_as(block, fields, info.dtype)?;
                values.reshape(values.shape().iter().take(1).chain(row.iter()).copied().collect::<Shape>())
            }
        }
    }

    /// Whether a block's first axis may have any size, as it may if more blocks can follow.
    fn is_cut(&self) -> bool {
        self.batched || !self.is_one_block()
    }

    /// Some fields of a block as a tensor of shape `[rows, values]`.
    pub(super) fn columns_as(&self, block: &Block, fields: &[usize], dtype: DType) -> Result<Tensor> {
        if let (Content::Text(table), true) = (&block.content, dtype != DType::String) {
            return table.numbers(fields, dtype);
        }
        let column = |&field: &usize| {
            let place = || format!("{} `{}`", self.data.part(), self.name(field));
            to_dtype(&block.field(field)?, dtype, &block.places).context(place)
        };
        side_by_side(&fields.iter().map(column).collect::<Result<Vec<_>>>()?, dtype)
    }

    /// Whether the arrays come as one block unless memory is short, and so may differ in their first axes.
    pub(super) fn is_one_block(&self) -> bool {
        matches!(self.data.source.format(), Format::Arrays | Format::Numpy) && self.data.source.shards() <= 1
    }
}
