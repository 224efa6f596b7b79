//! What must be the same for two processes, or two runs, to do the same training.

use std::collections::BTreeMap;
use std::hash::Hasher;

use ringstep_format::ModelFile;
use ringstep_tensor::{Result, Tensor};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use super::TrainOptions;
use crate::data::Dataset;

/// Entries whose values are hashes, which tell a reader nothing.
const HASHED: [&str; 4] = ["model", "variables", "data", "validation data"];

/// Values by name. What is unset has no entry, so a new option does not outdate stored fingerprints.
#[derive(Clone, Default, PartialEq)]
pub struct Fingerprint(BTreeMap<String, String>);

impl Fingerprint {
    /// Leaves out whatever changes results only by rounding, such as the number of replicas.
    pub fn new(
        file: &ModelFile,
        data: &Dataset,
        validation: Option<&Dataset>,
        options: &TrainOptions,
        batch_size: usize,
    ) -> Result<Self> {
        let (objective, stopping) = (options.objective.as_ref(), options.early_stopping.as_ref());
        let entries = json!({
            "model": hash_of_model(file)?,
            "data": data.fingerprint()?,
            "validation data": validation.map(Dataset::fingerprint).transpose()?,
            "label": objective.map(|objective| &objective.label),
            "loss": objective.map(|objective| objective.loss.name()),
            "prediction": objective.map(|objective| &objective.prediction),
            "from_logits": objective.map(|objective| objective.from_logits),
            "signature": options.signature,
            "validation_signature": options.validation_signature,
            "batch_size": batch_size,
            "epochs": options.epochs,
            "shuffle": options.shuffle,
            "seed": options.seed,
            "schedule": options.schedule,
            "warmup_steps": Some(options.warmup_steps).filter(|&steps| steps > 0),
            "freeze": options.freeze,
            "unfreeze": options.unfreeze,
            "class_weight": options.class_weights,
            "patience": stopping.map(|stopping| stopping.patience),
            "monitor": stopping.and_then(|stopping| stopping.monitor).map(|monitor| monitor.to_string()),
            "min_delta": stopping.map(|stopping| stopping.min_delta),
            "start_from_epoch": stopping.map(|stopping| stopping.start_from_epoch),
            "restore_best_weights": stopping.map(|stopping| stopping.restore_best_weights),
        });
        Ok(Self::default().with(&entries).with(&json!(objective.map(|_| options.optimizer))))
    }

    /// The same with the fields of a JSON object.
    pub fn with(mut self, entries: &Value) -> Self {
        let is_set = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        let entries = entries.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
        self.0.extend(entries.map(|(name, value)| (name.clone(), value.to_string())));
        self
    }

    /// A row of name and value for each entry.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let cells = self.0.iter().flat_map(|(name, value)| [name, value]).map(|text| text.as_str().into());
        Tensor::from_strings([self.0.len(), 2], cells.collect())
    }

    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self(tensor.strings()?.as_chunks().0.iter().map(|[name, value]| (text(name), text(value))).collect()))
    }

    /// In words, how the `other` differs.
    pub fn differences(&self, other: &Self) -> String {
        let names = self.0.keys().chain(other.0.keys().filter(|name| !self.0.contains_key(*name)));
        let described = names.filter(|name| self.0.get(*name) != other.0.get(*name)).map(|name| {
            let [ours, theirs] = [self, other].map(|side| side.0.get(name).map_or("unset", String::as_str));
            match HASHED.contains(&name.as_str()) {
                true => format!("the content of the {name} differs"),
                false => format!("{name} is {theirs} and not {ours}"),
            }
        });
        Vec::from_iter(described).join(", ")
    }
}

/// Of the graph, the assets and the saved variables.
pub fn hash_of_model(file: &ModelFile) -> Result<u64> {
    let mut hasher = XxHash3_64::new();
    file.hash_files(&mut hasher)?;
    hasher.write(&hash_of(file.variables().iter().map(|saved| &saved.value)).to_le_bytes());
    Ok(hasher.finish())
}

pub fn hash_of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> u64 {
    let mut hasher = XxHash3_64::new();
    for tensor in tensors {
        for text in tensor.strings().unwrap_or_default() {
            hasher.write(&(text.len() as u64).to_le_bytes());
            hasher.write(text);
        }
        hasher.write(&(tensor.bytes().len() as u64).to_le_bytes());
        tensor.pieces().for_each(|piece| hasher.write(piece));
    }
    hasher.finish()
}
