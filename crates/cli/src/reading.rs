//! The arguments that say how data is read.

use std::path::Path;
use std::str::FromStr;

use clap::Args;
use ringstep::{Code, Dataset, ImageOptions, Result};

/// How data files are read.
#[derive(Args)]
pub struct Reading {
    /// Leave out a column or an array, such as one of identifiers; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    ignore: Vec<String>,
    /// The size to give images if the model takes any [default: as in training, else that of all the images]
    #[arg(long, value_name = "HEIGHTxWIDTH", value_parser = pair::<usize, 'x'>, help_heading = "Data")]
    image_size: Option<[usize; 2]>,
    /// Scale images to these values, such as 0,1 or -1,1 [default: as in training, else 0,255]
    #[arg(long, value_name = "BLACK,WHITE", value_parser = pair::<f32, ','>, allow_hyphen_values = true, help_heading = "Data")]
    pixel_range: Option<[f32; 2]>,
}

fn pair<T: FromStr, const BETWEEN: char>(text: &str) -> Result<[T; 2], String> {
    let parse = |(first, second): (&str, &str)| Some([first.trim().parse().ok()?, second.trim().parse().ok()?]);
    text.split_once(BETWEEN)
        .and_then(parse)
        .ok_or_else(|| format!("expected two numbers with `{BETWEEN}` between them"))
}

impl Reading {
    fn open(&self, path: &Path) -> Result<Dataset> {
        let (mut data, mut images) = (Dataset::read(path)?, ImageOptions::default());
        (images.size, images.range) = (self.image_size, self.pixel_range);
        data.set_images(images).map(|()| data)
    }

    pub fn read(&self, path: &Path) -> Result<Dataset> {
        let mut data = self.open(path)?;
        self.ignore.iter().try_for_each(|name| data.ignore(name))?;
        Ok(data)
    }

    /// Reads a second file, which need not have what the first one has to leave out.
    pub fn read_another(&self, path: &Path) -> Result<Dataset> {
        let mut data = self.open(path)?;
        let mut failures = self.ignore.iter().filter_map(|name| data.ignore(name).err());
        failures.find(|error| error.code() != Code::NotFound).map_or(Ok(data), Err)
    }
}
