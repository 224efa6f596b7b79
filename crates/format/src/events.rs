//! Writing the event files that TensorBoard reads.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use prost::Message;
use ringstep_tensor::{Context, Result};

use crate::masked_crc32c;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

/// One file of a TensorBoard run. Nothing is buffered, so a point shows at once and outlives the process.
pub struct EventFile {
    path: PathBuf,
    file: File,
}

impl EventFile {
    /// Starts a new file in a run's folder. TensorBoard reads those in the order of their names.
    pub fn create(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).context(|| folder.display())?;
        let now = since_1970();
        let path = folder.join(format!("events.out.tfevents.{}.{:09}.ringstep", now.as_secs(), now.subsec_nanos()));
        let mut created = Self { file: File::create_new(&path).context(|| path.display())?, path };
        created.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(created)
    }

    /// Adds a point at `step` to the curve of each tag.
    pub fn write_scalars<'a>(&mut self, step: u64, scalars: impl Iterator<Item = (&'a str, f32)>) -> Result<()> {
        let value = scalars.map(|(tag, value)| Scalar { tag: tag.into(), simple_value: Some(value) }).collect();
        self.write(Event { step: step as i64, summary: Some(Summary { value }), ..Event::default() })
    }

    /// A record is a length and that many bytes, each followed by its checksum.
    fn write(&mut self, event: Event) -> Result<()> {
        let bytes = Event { wall_time: since_1970().as_secs_f64(), ..event }.encode_to_vec();
        let checked = |part: &[u8]| [part, &masked_crc32c(part).to_le_bytes()].concat();
        let record = [checked(&(bytes.len() as u64).to_le_bytes()), checked(&bytes)].concat();
        self.file.write_all(&record).context(|| self.path.display())
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
