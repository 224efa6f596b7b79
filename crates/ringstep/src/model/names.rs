//! The column and class names that training stores with a model.

use ringstep_format::ModelFile;
use ringstep_tensor::{Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::ImageOptions;

/// The file's name in `assets.extra/`, which TensorFlow ignores.
pub const FILE: &str = "ringstep.json";
/// Raised only for a change that older readers would misread.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    pub inputs: Vec<InputColumns>,
    pub target: Option<Target>,
}

/// The columns that fill one input, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumns {
    pub input: String,
    pub columns: Vec<String>,
    /// How images were made to fit it, if it took any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<ImageOptions>,
}

/// What the model was trained to predict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub label: String,
    pub output: String,
    /// Empty if the labels were numbers.
    pub classes: Vec<String>,
    pub from_logits: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Names {
    pub fn read(file: &ModelFile) -> Result<Self> {
        let Some(bytes) = file.extra_file(FILE)? else { return Ok(Self::default()) };
        let corrupt = |cause| error!(DataLoss, "assets.extra/{FILE} is corrupt: {cause}");
        let Versioned { format, content } = serde_json::from_slice(&bytes).map_err(corrupt)?;
        if format > FORMAT {
            bail!(Unimplemented, "assets.extra/{FILE} has format {format}, which needs a newer version of ringstep");
        }
        serde_json::from_value(content).map_err(corrupt)
    }

    /// The file's content; `None` if there is nothing to store.
    pub fn to_file(&self) -> Result<Option<Vec<u8>>> {
        let bytes =
            (*self != Self::default()).then(|| serde_json::to_vec(&Versioned { format: FORMAT, content: self }));
        bytes.transpose().map_err(|cause| error!(Internal, "cannot write {FILE}: {cause}"))
    }

    pub fn classes(&self) -> &[String] {
        self.target.as_ref().map_or(&[], |target| &target.classes)
    }

    pub fn label(&self) -> Option<&str> {
        self.target.as_ref().map(|target| target.label.as_str())
    }

    /// What filled an input. Signatures may call the only input by different names.
    pub fn stored(&self, input: &str, is_only_input: bool) -> Option<&InputColumns> {
        let is_same = |stored: &&InputColumns| stored.input == input || (is_only_input && self.inputs.len() == 1);
        self.inputs.iter().find(is_same)
    }
}
