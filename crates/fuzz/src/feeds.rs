//! Inputs of the target's own graph, `graph.pb`, each of whose ends is fetched on its own.

use std::sync::LazyLock;

use ringstep::{Dataset, LoadOptions, Model, Result, RunOptions, Signature, Tensor};

use crate::{TARGET, file};

static ENDS: LazyLock<Vec<Signature>> = LazyLock::new(|| ends().expect("the target's graph runs"));

fn ends() -> Result<Vec<Signature>> {
    let mut options = LoadOptions::default();
    options.threads = Some(1);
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

pub fn string(bytes: &[u8]) -> Result<()> {
    run(&Dataset::from_arrays([("bytes", Tensor::string(bytes))]));
    Ok(())
}
