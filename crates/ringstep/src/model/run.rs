//! Calling a signature on a dataset, whole or batch by batch.

use std::ops::Range;

use ringstep_tensor::{Context, Result, Tensor, bail, ensure};

use super::Signature;
use crate::data::{Column, Dataset};
use crate::train::Infeed;

type Outputs = Vec<(String, Tensor)>;

/// How a signature is run on a dataset.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// How many rows go into one call. By default all do, as in one call of TensorFlow's.
    pub batch_size: Option<usize>,
    /// Whether the results for image files start with one more output, `file`, which holds each one's path.
    pub name_files: bool,
}

impl Signature {
    /// Calls it on a dataset, and returns its named outputs. Those of several batches are joined in order.
    pub fn run(&self, data: &Dataset, options: &RunOptions) -> Result<Outputs> {
        let mut batches = Vec::new();
        self.run_each(data, options, &mut |outputs| {
            batches.push(outputs);
            Ok(())
        })?;
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        let join = |(at, (name, _)): (usize, &(String, Tensor))| {
            let parts = Vec::from_iter(batches.iter().map(|outputs| outputs[at].1.clone()));
            Ok((name.clone(), Tensor::concat_rows(&parts).context(|| format!("output `{name}`"))?))
        };
        batches[0].iter().enumerate().map(join).collect()
    }

    /// Calls it on a dataset of any size, and passes the outputs of each batch to `take`, such as a
    /// [`Writer`](crate::Writer)'s `push`. There is at least one batch.
    pub fn run_each(
        &self,
        data: &Dataset,
        options: &RunOptions,
        take: &mut dyn FnMut(Outputs) -> Result<()>,
    ) -> Result<()> {
        let (entry, function, model) = (&self.callable.entry, &self.callable.function, &self.model);
        ensure!(options.batch_size != Some(0), "the batch size must be at least 1");
        let binding = data.bind(entry, None, &model.names(), options.batch_size.is_some(), false)?;
        let call = |mut inputs: Vec<Tensor>| {
            inputs.extend_from_slice(model.handles());
            self.name_outputs(function.call(&inputs)?)
        };
        if let Some(inputs) = options.batch_size.map_or_else(|| binding.given(), |_| Ok(None))? {
            return take(call(inputs)?);
        }
        model.check_same_pass(data, entry, options.batch_size)?;
        let size = options.batch_size.unwrap_or(usize::MAX);
        binding.stream(size, data.means(model.context()), |loaded, is_last| {
            let paths = loaded.columns.iter().find_map(Column::paths).filter(|_| options.name_files);
            let batching = options.batch_size.map(|size| data.batching(entry, loaded, Some(size), size)).transpose()?;
            let Some(batching) = batching.filter(|_| !is_last || loaded.first > 0) else {
                let (outputs, count) = (call(binding.whole(loaded)?)?, paths.map_or(0, Tensor::count));
                return take(with_paths(outputs, paths, 0..count)?);
            };
            let blanks = loaded.columns.iter().map(Column::blank).collect::<Result<Vec<_>>>()?;
            Infeed::once(loaded, batching, function, &mut [&blanks, model.handles()].concat(), |arguments, rows| {
                let outputs = self.name_outputs(function.call(arguments).context(|| loaded.span(rows.clone()))?)?;
                if let Some((name, output)) =
                    outputs.iter().find(|(_, output)| output.shape().first() != Some(&rows.len()))
                {
                    let cause = format!("the output `{name}` has the shape {} for {} rows", output.shape(), rows.len());
                    bail!(InvalidArgument, "{cause}, so batches cannot be joined; give no batch size");
                }
                take(with_paths(outputs, paths, rows)?)
            })
        })
    }

    fn name_outputs(&self, mut outputs: Vec<Tensor>) -> Result<Outputs> {
        if let (Some(classes), Some(numbers)) = (&self.callable.classes, outputs.last_mut()) {
            // A model may have more scores than training met classes.
            let name = |&class: &i64| classes.get(class as usize).map_or_else(|| class.to_string(), Clone::clone);
            let names = numbers.values()?.iter().map(|class| name(class).into()).collect();
            *numbers = Tensor::from_strings(numbers.shape(), names)?;
        }
        Ok(self.outputs().iter().map(|output| output.name.clone()).zip(outputs).collect())
    }
}

fn with_paths(mut outputs: Outputs, paths: Option<&Tensor>, rows: Range<usize>) -> Result<Outputs> {
    if let Some(paths) = paths {
        let readable = paths.strings()?[rows].iter().map(|path| String::from_utf8_lossy(path).as_bytes().into());
        outputs.insert(0, ("file".into(), Tensor::from_strings([readable.len()], readable.collect())?));
    }
    Ok(outputs)
}
