//! Reading and writing files through the public API. NumPy wrote the fixtures; see `fixtures/record.py`.

mod arrays;
mod json_lines;
mod outputs;
mod shards;
mod spools;
mod tables;

use std::fs;
use std::path::Path;

use ringstep_data::{Arrays, Block, OutputFormat, Pace, Places, Source, Spool, Writer};
use ringstep_tensor::{Result, Tensor};

const WHOLE: Pace = Pace { block_bytes: 1 << 20, whole_bytes: usize::MAX, threads: 1 };
/// Cuts nearly everywhere.
const CRAMPED: Pace = Pace { block_bytes: 7, whole_bytes: 0, threads: 3 };

fn open_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Source> {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join(name), bytes).unwrap();
    Source::open(&[scratch.path().join(name)])
}

type Convert<'a> = &'a (dyn Fn(&Block) -> Result<Tensor> + Sync);

fn scan_at(source: &Source, wanted: &[usize], pace: Pace, convert: Convert) -> Result<(Tensor, Places)> {
    let (mut spool, mut places, mut room) = (Spool::default(), Places::default(), usize::MAX);
    source.scan(wanted, pace, convert, &mut |part, more| {
        places.append(more);
        spool.push(part, &mut room)
    })?;
    Ok((spool.finish()?.in_memory().unwrap().clone(), places))
}

/// What a scan gives, which must not depend on how the data is cut into blocks.
fn scan(source: &Source, wanted: &[usize], convert: Convert) -> Result<(Tensor, Places)> {
    let [whole, cut] = [WHOLE, CRAMPED].map(|pace| scan_at(source, wanted, pace, convert));
    assert_eq!(whole.is_ok(), cut.is_ok(), "{whole:?} and {cut:?}");
    if let (Ok((values, places)), Ok((other_values, other_places))) = (&whole, &cut) {
        assert_eq!(values, other_values);
        (0..*values.shape().first().unwrap_or(&0)).for_each(|row| assert_eq!(places.name(row), other_places.name(row)));
    }
    whole
}

fn arrays_of(source: &Source) -> Result<Arrays> {
    let array = |at: usize| Ok((source.fields()[at].name.clone(), scan(source, &[at], &|block| block.field(0))?.0));
    (0..source.fields().len()).map(array).collect()
}

fn read(path: &Path) -> Result<Arrays> {
    arrays_of(&Source::open(&[path])?)
}

fn read_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Arrays> {
    arrays_of(&open_bytes(name, bytes)?)
}

fn write_to(out: &mut Vec<u8>, format: OutputFormat, arrays: &[(String, Tensor)]) -> Result<()> {
    let mut writer = Writer::to_stream(out, format);
    writer.push(arrays).and_then(|()| writer.finish())
}

fn strings(items: &[&str]) -> Tensor {
    Tensor::from_strings([items.len()], items.iter().map(|&item| item.into()).collect()).unwrap()
}

/// The message of something that must fail.
#[track_caller]
fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

/// Asserts that something fails with a message that holds a phrase.
macro_rules! assert_says {
    ($result:expr, $phrase:expr) => {{
        let message = crate::failure($result);
        assert!(message.contains($phrase), "expected {:?} in {message:?}", $phrase);
    }};
}
use assert_says;
