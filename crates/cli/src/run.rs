//! `ringstep run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ringstep::{OutputFormat, Result, RunOptions, Writer};

use crate::arguments::Compute;
use crate::console::Stdout;
use crate::reading::Reading;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Csv,
    Json,
}

/// Compute a model's outputs
#[derive(Args)]
pub struct Run {
    /// The inputs: a data file, a folder of shards or images, or a quoted pattern
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// An .npz, .csv or .json file for the outputs [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format of standard output [default: json if the input is NumPy arrays, else csv]
    #[arg(long, conflicts_with = "output")]
    format: Option<Format>,
    /// The signature to call [default: serving_default]
    #[arg(long, value_name = "KEY", conflicts_with = "fetch")]
    signature: Option<String>,
    /// A tensor of the graph to compute, or a node to run, in place of a signature; may be repeated
    #[arg(long, value_name = "TENSOR")]
    fetch: Vec<String>,
    /// Rows in one call; with this, data and results may be larger than memory [default: all]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compute: Compute,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let file_format = self.output.as_deref().map(OutputFormat::from_path).transpose()?;
        let model = self.compute.load()?;
        if let Some(output) = &self.output {
            ringstep::check_output(output, &[&self.input, model.path()])?;
        }
        // What a signature needs is known without the data. What fetches need depends on which tensors it feeds.
        let signature = match &self.signature {
            Some(key) => Some(model.signature(key)?),
            None if self.fetch.is_empty() && model.signature_keys().next().is_some() => {
                Some(model.default_signature()?)
            }
            None => None,
        };
        let data = self.reading.read(&self.input)?;
        let mut signature = signature.map_or_else(|| model.subgraph(&data, &self.fetch), Ok)?;
        signature.check_self_contained()?;
        let format = file_format.unwrap_or(match self.format {
            Some(Format::Csv) => OutputFormat::Csv,
            None if data.is_table() => OutputFormat::Csv,
            Some(Format::Json) | None => OutputFormat::Json,
        });
        if format != OutputFormat::Npz {
            signature = signature.with_class_names()?.unwrap_or(signature);
        }

        let mut options = RunOptions::default();
        options.batch_size = self.batch_size.map(Into::into);
        options.name_files = format != OutputFormat::Npz;
        if model.rank() > 0 {
            return signature.run_each(&data, &options, &mut |_| Ok(()));
        }
        let mut stdout = Stdout;
        let mut writer =
            self.output.as_deref().map_or_else(|| Ok(Writer::to_stream(&mut stdout, format)), Writer::create)?;
        signature.run_each(&data, &options, &mut |outputs| writer.push(&outputs))?;
        self.compute.explain(|| signature.plans())?;
        writer.finish()
    }
}
