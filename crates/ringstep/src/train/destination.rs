//! Where a training writes its checkpoints and its result. Only rank 0 has one.

use std::path::{Path, PathBuf, absolute};

use ringstep_format::ModelFile;
use ringstep_tensor::{Code, Result, ensure};

use super::TrainOptions;
use super::checkpoint::Folder;
use super::fingerprint::hash_of;
use crate::{Model, SaveOptions};

#[derive(Default)]
pub struct Destination {
    pub checkpoints: Option<Folder>,
    output: Option<(PathBuf, SaveOptions)>,
}

impl Destination {
    /// Makes every refusal that would otherwise come after hours of training.
    pub fn claim(model: &Model, options: &TrainOptions) -> Result<Self> {
        if model.rank() > 0 {
            return Ok(Self::default());
        }
        let folder = options.checkpoints.clone().or_else(|| options.output.as_deref().and_then(partial_beside));
        let apart = [(&options.logdir, &options.output), (&options.logdir, &folder), (&folder, &options.output)];
        for (inner, outer) in apart.into_iter().filter_map(|(inner, outer)| inner.as_ref().zip(outer.as_ref())) {
            let is_inside = absolute(inner)?.starts_with(absolute(outer)?);
            ensure!(!is_inside, "{} cannot lie within {}, which is replaced whole", inner.display(), outer.display());
        }
        let mut saving = SaveOptions { overwrite: options.overwrite };
        let refusal = options.output.as_ref().and_then(|output| model.check_save(output, &saving).err());
        if let Some(error) = refusal.clone().filter(|error| error.code() != Code::AlreadyExists) {
            return Err(error);
        }
        let checkpoints = folder.as_deref().map(Folder::claim).transpose()?;
        if let Some((error, output)) = refusal.zip(options.output.as_ref()) {
            // A run may have died between saving its result and removing its checkpoint.
            let announced = checkpoints.as_ref().and_then(Folder::announced);
            if announced.is_none_or(|announced| Some(announced) != hash_of_variables_in(output)) {
                return Err(error);
            }
            saving.overwrite = true;
            model.check_save(output, &saving)?;
        }
        Ok(Self { checkpoints, output: options.output.clone().map(|output| (output, saving)) })
    }

    /// Saves the result, and only then removes the checkpoint.
    pub fn finish(self, model: &Model) -> Result<()> {
        if let Some((output, saving)) = &self.output {
            let values = model.values()?;
            self.checkpoints.iter().try_for_each(|folder| folder.announce(|| hash_of(&values)))?;
            model.save_with(output, saving)?;
        }
        self.checkpoints.map_or(Ok(()), Folder::remove)
    }
}

/// `DIR.partial` for `DIR`.
fn partial_beside(output: &Path) -> Option<PathBuf> {
    let named = if output.file_name().is_some() { output.to_owned() } else { output.canonicalize().ok()? };
    let mut name = named.file_name()?.to_owned();
    name.push(".partial");
    Some(named.with_file_name(name))
}

fn hash_of_variables_in(model: &Path) -> Option<u64> {
    Some(hash_of(ModelFile::open(model).ok()?.variables().iter().map(|saved| &saved.value)))
}
