//! Telling users what they have, when it is not a model that can be opened.

use std::path::Path;

use ringstep_tensor::{Error, Result, bail, error};

use super::PROTO_FILE;

const FROM_KERAS: &str = "export it as a SavedModel with `keras.models.load_model(path).export(folder)`";
const FROM_SOURCE: &str = "use the SavedModel that it was converted from";
const FROM_WEIGHTS: &str = "load it in TensorFlow and save a SavedModel";

fn refusal(path: &Path, kind: &str, remedy: &str) -> Error {
    error!(Unimplemented, "{} is {kind}, which is not supported; {remedy}", path.display())
}

/// Refuses a file whose first bytes or name show that it is something else.
pub fn check_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let (kind, remedy) = match (bytes, extension) {
        ([], _) => bail!(DataLoss, "{}: the file is empty", path.display()),
        ([b'P', b'K', 3, 4, ..], "keras") => ("a Keras model file", FROM_KERAS),
        ([b'P', b'K', 3, 4, ..], _) => ("a zip archive", "if it holds a SavedModel, unpack it first"),
        ([0x1f, 0x8b, ..], _) => ("a gzip archive", "if it holds a SavedModel, unpack it first"),
        ([0x89, b'H', b'D', b'F', ..], _) => ("an HDF5 (.h5) Keras file", FROM_KERAS),
        ([_, _, _, _, b'T', b'F', b'L', b'3', ..], _) => ("a TensorFlow Lite file", FROM_SOURCE),
        _ if bytes.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "fetch the file: `git lfs pull`"),
        (_, "onnx") => ("an ONNX model", FROM_SOURCE),
        (_, "ckpt") => ("a checkpoint of TensorFlow 0.11 or before", FROM_WEIGHTS),
        _ => return Ok(()),
    };
    Err(refusal(path, kind, remedy))
}

/// The error for a folder that holds no model that can be opened.
pub fn explain_folder(folder: &Path) -> Error {
    for (marker, kind, remedy) in [
        ("saved_model.cpb", "a SavedModel split into chunks", "save it without `experimental_image_format`"),
        ("model.weights.h5", "an unpacked Keras model", FROM_KERAS),
    ] {
        if folder.join(marker).is_file() {
            return refusal(folder, kind, remedy);
        }
    }
    let children = folder.read_dir().into_iter().flatten().flatten().map(|child| child.path());
    let nested = children.filter(|child| child.join(PROTO_FILE).is_file()).max();
    match nested {
        Some(child) => error!(NotFound, "{} has no {PROTO_FILE}; did you mean {}?", folder.display(), child.display()),
        None => error!(NotFound, "{} has no {PROTO_FILE}, so it is not a SavedModel", folder.display()),
    }
}
