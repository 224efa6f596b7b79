//! Inputs of the target's own graph, `graph.pb`, each of whose ends is fetched on its own.

use std::sync::LazyLock;

use ringstep::{Dataset, LoadOptions, Model, Result, RunOptions, Signature, Tensor};

use crate::{SCRATCH, TARGET, file};

static ENDS: LazyLock<Vec<Signature>> = LazyLock::new(|| ends().expect("the target's graph runs"));

fn ends() -> Result<Vec<Signature>> {
    let mut options = LoadOptions::default();
    (options.threads, options.allowed_paths) = (Some(1), vec![SCRATCH.clone()]);
    let model = Model::load_with(TARGET.join("graph.pb"), &options)?;
    let nothing = Dataset::from_arrays::<&str>([]);
    let ends = model.inspect()?.graph.into_iter().flat_map(|graph| graph.outputs);
    ends.map(|end| model.subgraph(&nothing, &[end.name])).collect()
}

fn run(data: &Dataset) {
    ENDS.iter().for_each(|end| drop(end.run(data, &RunOptions::default())));
}

pub fn data_file(name: &str, bytes: &[u8]) -> Result<()> {
    Dataset::read(file(name, bytes)?).map(|data| run(&data))
}

/// Feeds the bytes themselves or, to a placeholder called `path`, a file that holds them.
pub fn string(bytes: &[u8]) -> Result<()> {
    let name = &ENDS[0].inputs()[0].name;
    let value = if name == "path" { file("input", bytes)?.into_os_string().into_encoded_bytes() } else { bytes.into() };
    run(&Dataset::from_arrays([(name, Tensor::string(value))]));
    Ok(())
}
