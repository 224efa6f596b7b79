//! What a checkpoint holds, under which keys. `docs/checkpoints.md` describes the format.

use ringstep_format::Checkpoint;
use ringstep_ir::Type;
use ringstep_ops::Variable;
use ringstep_tensor::{Result, Tensor, bail, error};

use crate::model::Model;
use crate::train::Trainer;
use crate::train::early_stopping::Best;
use crate::train::fingerprint::Fingerprint;
use crate::train::infeed::Position;
use crate::train::report::Totals;

/// Raised for any change that an older reader would misread. Every earlier version must stay readable.
const FORMAT: u64 = 1;
const VARIABLES: &str = "variables/";
const BEST_VARIABLES: &str = "best/variables/";
const RANDOM: &str = "random/";

/// How far a training has come.
pub struct Progress {
    pub position: Position,
    /// The updates that the optimizer has made, in this fit and the trainer's earlier ones.
    pub updates: u64,
    /// The epoch's scores and time so far.
    pub totals: Totals,
    pub seconds: f64,
    pub best: Option<Best>,
}

/// Refuses a checkpoint of a newer format, or of another training.
pub fn check(checkpoint: &Checkpoint, fingerprint: &Fingerprint) -> Result<()> {
    let format = checkpoint.get("format")?.item::<u64>()?;
    if format > FORMAT {
        bail!(Unimplemented, "its checkpoint has format {format}, which needs a newer version of ringstep");
    }
    let stored = Fingerprint::from_tensor(checkpoint.get("fingerprint")?)?;
    if stored != *fingerprint {
        bail!(FailedPrecondition, "its checkpoint is of another training: now {}", stored.differences(fingerprint));
    }
    Ok(())
}

impl Progress {
    pub fn start(updates: u64) -> Self {
        Self { position: Position::START, updates, totals: Totals::default(), seconds: 0.0, best: None }
    }

    /// It shares the variables' memory, so drop it before the next step.
    pub fn store(&self, trainer: &Trainer, fingerprint: &Fingerprint) -> Result<Checkpoint> {
        let Self { position, updates, totals, seconds, best } = self;
        let (model, mut checkpoint) = (&trainer.model, Checkpoint::default());
        let counts = [
            ("format", Some(FORMAT)),
            ("updates", Some(*updates)),
            ("epoch/number", Some(position.epoch as u64)),
            ("epoch/steps", Some(position.batch as u64)),
            ("epoch/examples", Some(totals.examples as u64)),
            ("best/epoch", best.as_ref().map(|best| best.epoch as u64)),
        ];
        let sums = [
            ("epoch/loss", Some(totals.loss)),
            ("epoch/right", totals.right),
            ("epoch/seconds", Some(*seconds)),
            ("best/value", best.as_ref().map(|best| best.value)),
        ];
        let counts = counts.into_iter().filter_map(|(key, count)| Some((key, Tensor::scalar(count? as i64))));
        let sums = sums.into_iter().filter_map(|(key, sum)| Some((key, Tensor::scalar(sum?))));
        counts.chain(sums).for_each(|(key, scalar)| checkpoint.insert(key, scalar));
        checkpoint.insert("fingerprint", fingerprint.to_tensor()?);

        store_variables(&mut checkpoint, VARIABLES, model, &model.values()?);
        if let Some(values) = best.as_ref().and_then(|best| best.variables.as_ref()) {
            store_variables(&mut checkpoint, BEST_VARIABLES, model, values);
        }
        for (key, handle) in trainer.step.optimizer_state() {
            checkpoint.insert(key, Variable::of(handle)?.read()?);
        }
        for (index, table) in model.stored_tables().enumerate() {
            table_keys(index).into_iter().zip(table?.export()?).for_each(|(key, part)| checkpoint.insert(key, part));
        }
        for (name, stream) in model.context().random_streams().snapshot()? {
            checkpoint.insert(format!("{RANDOM}{name}"), stream);
        }
        Ok(checkpoint)
    }

    /// Puts the model and the optimizer back as they were. An epoch has this many `steps`.
    pub fn restore(checkpoint: &Checkpoint, trainer: &Trainer, steps: usize) -> Result<Self> {
        let (model, options) = (&trainer.model, &trainer.options);
        let count = |key| checkpoint.get(key)?.item::<u64>().map(|count| count as usize);
        let sum = |key| checkpoint.get(key).ok().map(Tensor::item::<f64>).transpose();
        let position = Position { epoch: count("epoch/number")?, batch: count("epoch/steps")? };
        if !(1..=options.epochs).contains(&position.epoch) || !(1..=steps).contains(&position.batch) {
            bail!(DataLoss, "this training has no epoch {}, step {}", position.epoch, position.batch);
        }
        let loss = checkpoint.get("epoch/loss")?.item()?;
        let totals = Totals { loss, right: sum("epoch/right")?, examples: count("epoch/examples")? };
        let keeps_best = options.early_stopping.is_some_and(|stopping| stopping.restore_best_weights);
        let best = sum("best/value")?.map(|value| -> Result<_> {
            let variables = keeps_best.then(|| stored_variables(checkpoint, BEST_VARIABLES, model)).transpose()?;
            Ok(Best { epoch: count("best/epoch")?, value, variables })
        });
        let (updates, seconds) = (count("updates")? as u64, checkpoint.get("epoch/seconds")?.item()?);
        let progress = Self { position, updates, totals, seconds, best: best.transpose()? };

        let mut values = Vec::from_iter(model.handles().iter().zip(stored_variables(checkpoint, VARIABLES, model)?));
        for (key, handle) in trainer.step.optimizer_state() {
            values.push((handle, fitting(checkpoint, key, &Variable::of(handle)?.read()?)?));
        }
        for (index, table) in model.stored_tables().enumerate() {
            let [keys, values] = table_keys(index);
            table?.import(checkpoint.get(&keys)?, checkpoint.get(&values)?)?;
        }
        let streams = model.context().random_streams();
        streams.reseed(options.seed);
        for (key, name) in checkpoint.keys().filter_map(|key| Some((key, key.strip_prefix(RANDOM)?))) {
            streams.restore(name, checkpoint.get(key)?.clone())?;
        }
        for (handle, value) in values {
            Variable::of(handle)?.replace(Some(value));
        }
        Ok(progress)
    }
}

fn table_keys(index: usize) -> [String; 2] {
    ["keys", "values"].map(|part| format!("tables/{index}/{part}"))
}

/// Leaves out what is still as the model's file has it, so that a frozen variable costs nothing.
fn store_variables(checkpoint: &mut Checkpoint, prefix: &str, model: &Model, values: &[Tensor]) {
    for (index, (saved, value)) in model.file().variables().iter().zip(values).enumerate() {
        if *value != saved.value {
            checkpoint.insert(format!("{prefix}{index}/{}", saved.name), value.clone());
        }
    }
}

fn stored_variables(checkpoint: &Checkpoint, prefix: &str, model: &Model) -> Result<Vec<Tensor>> {
    let saved = model.file().variables();
    let mut values = Vec::from_iter(saved.iter().map(|saved| saved.value.clone()));
    for (key, rest) in checkpoint.keys().filter_map(|key| Some((key, key.strip_prefix(prefix)?))) {
        let index = rest.split_once('/').and_then(|(index, name)| {
            index.parse().ok().filter(|&index: &usize| saved.get(index).is_some_and(|saved| saved.name == name))
        });
        let index = index.ok_or_else(|| error!(DataLoss, "`{key}` is no variable of the model"))?;
        values[index] = fitting(checkpoint, key, &saved[index].value)?;
    }
    Ok(values)
}

/// The tensor under a key, which must be of the same type as `like`.
fn fitting(checkpoint: &Checkpoint, key: &str, like: &Tensor) -> Result<Tensor> {
    let stored = checkpoint.get(key)?;
    if Type::of(stored) != Type::of(like) {
        bail!(DataLoss, "`{key}` is {} and not {}", Type::of(stored), Type::of(like));
    }
    Ok(stored.clone())
}
