//! Finding the files of the model that a path means.

use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, Result, bail};

use super::{PROTO_FILE, TEXT_PROTO_FILE, decode, identify};
use crate::Checkpoint;
use crate::files::{self, parent_of};
use crate::proto::CheckpointState;

/// The forms of a model, each with the file that holds its graph.
pub enum Location {
    SavedModel(PathBuf),
    /// What TensorFlow 1's `Saver` writes.
    MetaGraph {
        graph: PathBuf,
        prefix: PathBuf,
    },
    Frozen(PathBuf),
}

pub fn locate(path: &Path) -> Result<Location> {
    if path.is_dir() {
        if let Some(graph) =
            [PROTO_FILE, TEXT_PROTO_FILE].map(|name| path.join(name)).into_iter().find(|file| file.exists())
        {
            return Ok(Location::SavedModel(graph));
        }
        return if path.join(STATE_FILE).is_file() {
            latest_checkpoint(path)
        } else {
            Err(identify::explain_folder(path))
        };
    }
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    match extension {
        _ if path.ends_with(PROTO_FILE) || path.ends_with(TEXT_PROTO_FILE) => Ok(Location::SavedModel(path.into())),
        _ if path.ends_with(STATE_FILE) && path.is_file() => latest_checkpoint(parent_of(path)),
        "meta" => Ok(Location::MetaGraph { graph: path.into(), prefix: path.with_extension("") }),
        _ if extension == "index" || extension.starts_with("data-") => checkpoint(path.with_extension("")),
        _ if !path.exists() && Checkpoint::index_path(path).exists() => checkpoint(path.into()),
        _ => Ok(Location::Frozen(path.into())),
    }
}

/// It names the latest checkpoint of its folder.
const STATE_FILE: &str = "checkpoint";

fn latest_checkpoint(folder: &Path) -> Result<Location> {
    let path = folder.join(STATE_FILE);
    let (state, _): (CheckpointState, _) = decode(&path, &files::read(&path)?.into(), "CheckpointState")?;
    // The stored path is often an absolute one of the machine that trained.
    checkpoint(folder.join(state.model_checkpoint_path.rsplit(['/', '\\']).next().unwrap_or_default()))
}

/// A checkpoint with its own meta graph, or else the only one beside it, as later saves often leave theirs out.
fn checkpoint(prefix: PathBuf) -> Result<Location> {
    let (own, folder) = (Checkpoint::index_path(&prefix).with_extension("meta"), parent_of(&prefix));
    let children = folder.read_dir().context(|| folder.display())?.flatten().map(|child| child.path());
    let mut graphs: Vec<_> = children.filter(|file| file.extension().is_some_and(|name| name == "meta")).collect();
    match graphs.len() {
        _ if own.exists() => Ok(Location::MetaGraph { graph: own, prefix }),
        1 => Ok(Location::MetaGraph { graph: graphs.remove(0), prefix }),
        _ => bail!(
            NotFound,
            "{} is a training checkpoint, which holds weights but no graph, and there is no {}; load it with the code \
             that made it, and save a SavedModel",
            prefix.display(),
            own.display()
        ),
    }
}
