//! Model files. An input that stands for several files holds them with a separator between.

use std::time::Duration;

use ringstep::proto::{GraphDef, Message};
use ringstep::{LoadOptions, Model, Result, Session};
use ringstep_format::Checkpoint;

use crate::file;

const SEPARATOR: &[u8] = b"<next file>";

fn files(names: &[&str], mut bytes: &[u8]) -> Result<Vec<std::path::PathBuf>> {
    let next = |name| {
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(bytes.len());
        let path = file(name, &bytes[..end]);
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
        path
    };
    names.iter().map(next).collect()
}

pub fn checkpoint(bytes: &[u8]) -> Result<()> {
    let paths = files(&["c.index", "c.data-00000-of-00002", "c.data-00001-of-00002"], bytes)?;
    Checkpoint::read(&paths[0].with_extension("")).map(drop)
}

/// Opens a model, and links each signature.
fn open(path: &std::path::Path) -> Result<()> {
    let mut options = LoadOptions::default();
    options.threads = Some(1);
    let model = Model::load_with(path, &options)?;
    model.inspect()?;
    model.signature_keys().try_for_each(|key| model.signature(key).map(drop))
}

pub fn saved_model(bytes: &[u8]) -> Result<()> {
    open(&files(&["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"], bytes)?[0])
}

pub fn text_graph(bytes: &[u8]) -> Result<()> {
    open(&file("graph.pbtxt", bytes)?)
}

/// Runs a graph's last node, and so the parsers within ops: of equations, patterns, numbers, records and media.
pub fn graph(bytes: &[u8]) -> Result<()> {
    let Ok(graph) = GraphDef::decode(bytes) else { return Ok(()) };
    let last = graph.node.last().map(|node| node.name.clone()).unwrap_or_default();
    Session::of_graph(graph)?.step().fetch(&last).timeout(Duration::from_millis(200)).run().map(drop)
}
