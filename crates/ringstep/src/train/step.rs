//! The program that runs once for each batch.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ringstep_format::SavedVariable;
use ringstep_ir::{BinaryOp, Expr, gradients};
use ringstep_ops::{Lowering, Variable};
use ringstep_runtime::Function;
use ringstep_tensor::{Code, DType, Result, Tensor, bail, ensure};

use super::batch_norm::{freeze_statistics, is_statistic};
use super::gradient::Gradient;
use super::loss::mean;
use super::{Objective, Optimizer, TrainingPlan, class_weights};
use crate::data::LabelSpec;
use crate::model::{Entry, Model, TensorInfo};

/// The code of the error for a loss that is not finite. No op gives it.
pub const DIVERGED: Code = Code::Aborted;

/// A function of an entry's inputs, a label if there is one, the model's variables and `state`.
///
/// It gives the batch's mean loss and, where that applies, how many of its examples were predicted rightly.
pub struct Step {
    pub entry: Entry,
    pub label: Option<LabelSpec>,
    pub function: Function,
    /// Handles to the learning rate, the class weights, and the optimizer's variables.
    pub state: Vec<Tensor>,
    /// The variables that an optimizer may update, if there is one of ours.
    trainable: Option<Vec<usize>>,
    frozen: Vec<usize>,
    /// Whether each trainable one gets a gradient, once the step has been traced.
    reached: Arc<OnceLock<Vec<bool>>>,
}

/// Places in [`Step::state`]. The optimizer's slots follow its counter.
const RATE: usize = 0;
const CLASS_WEIGHTS: usize = 1;
const COUNTER: usize = 2;

/// What a step changes, and how.
pub struct Update {
    pub optimizer: Optimizer,
    /// For each variable of the model, whether to leave it alone.
    pub frozen: Vec<bool>,
    pub weighs_classes: bool,
}

/// Where the lowering of the loss finds things among its inputs.
struct Operands {
    penalties: Range<usize>,
    trained: Range<usize>,
    frozen_statistics: Range<usize>,
}

impl Operands {
    const OUTPUT: usize = 0;
    const LABELS: usize = 1;

    fn state(&self, place: usize) -> usize {
        self.frozen_statistics.end + place
    }
}

impl Step {
    /// Compares an output of `entry` with a label and, given an `update`, changes the trainable variables.
    pub fn by_label(model: &Model, mut entry: Entry, objective: &Objective, update: Option<Update>) -> Result<Self> {
        entry.set_penalty_aside();
        let output = prediction(&entry, objective)?;
        let label =
            LabelSpec { name: objective.label.clone(), loss: objective.loss, output: entry.outputs[output].clone() };
        let saved = model.file().variables();
        let (mut trainable, mut frozen, mut statistics, mut state) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        if let Some(update) = &update {
            let is_trainable = |&index: &usize| saved[index].trainable && saved[index].value.dtype().is_float();
            let changing = (0..saved.len()).filter(|index| is_trainable(index) || is_statistic(&saved[*index]));
            (frozen, trainable) = changing.partition(|&index| update.frozen[index]);
            trainable.retain(is_trainable);
            ensure!(!trainable.is_empty() || frozen.is_empty(), "every trainable variable is frozen");
            ensure!(!trainable.is_empty(), "the model has no floating-point variable that was saved as trainable");
            statistics = frozen.iter().copied().filter(|&index| is_statistic(&saved[index])).collect();
            freeze_statistics(&mut entry, saved, &statistics)?;
            state = fresh_state(saved, &trainable, &update.optimizer)?;
        }

        let (mut program, variables, results) = entry.extend(&[label.dtype()], &vec![DType::Resource; state.len()])?;
        let watched = Vec::from_iter(trainable.iter().chain(&statistics).map(|&index| variables[index]));
        let mut inputs = [&[results[output], entry.inputs.len()], &results[entry.outputs.len()..]].concat();
        let (first, last) = (inputs.len(), inputs.len() + trainable.len());
        let operands = Operands {
            penalties: Operands::LABELS + 1..first,
            trained: first..last,
            frozen_statistics: last..last + statistics.len(),
        };
        inputs.extend(&watched);
        inputs.extend(program.input_dtypes().len() - state.len()..program.input_dtypes().len());

        let (reached, trainable) = (Arc::new(OnceLock::new()), update.is_some().then_some(trainable));
        let outputs = &[label.loss_dtype(), DType::F32][..1 + usize::from(label.loss.classifies())];
        let (spec, from_logits, found) = (label.clone(), objective.from_logits, reached.clone());
        let outputs = program.push_lowering("the loss", &inputs, outputs, move |cx| {
            let weighs_classes = update.as_ref().is_some_and(|update| update.weighs_classes);
            let loss = lower_loss(cx, &operands, &spec, from_logits, weighs_classes)?;
            let Some(update) = &update else { return Ok(()) };
            check_finite(loss)?;
            check_unchanged(cx, operands.frozen_statistics.clone())?;
            let reached = lower_update(cx, &operands, loss, &update.optimizer)?;
            found.get_or_init(|| reached);
            Ok(())
        })?;
        program.differentiate_by(watched);
        program.set_outputs(outputs.collect());
        Ok(Self { entry, label: Some(label), function: model.function(program), state, trainable, frozen, reached })
    }

    /// Runs an exported step, and takes its outputs `loss` and `accuracy`.
    pub fn whole(model: &Model, entry: Entry, must_be_finite: bool) -> Result<Self> {
        let is_scalar = |output: &TensorInfo| output.dtype.is_float() && output.shape.admits(&[]);
        let Some(loss) = entry.output("loss").or_else(|| only(&entry, is_scalar)) else {
            bail!(
                InvalidArgument,
                "{} is no training step, which gives a `loss` or a single scalar: it gives {}. To have the model \
                 differentiated, name a label and a loss",
                entry.title,
                entry.output_names()
            );
        };
        let is_batched = |input: &TensorInfo| input.shape.0.as_ref().is_none_or(|sizes| !sizes.is_empty());
        let (mut program, _, results) = entry.extend(&[], &[])?;
        let mut inputs: Vec<_> =
            [Some(loss), entry.output("accuracy")].iter().flatten().map(|&at| results[at]).collect();
        let metrics = inputs.len();
        inputs.extend((0..entry.inputs.len()).filter(|&at| is_batched(&entry.inputs[at])));
        let outputs = program.push_lowering("the loss", &inputs, &vec![DType::F64; metrics], move |cx| {
            let operands = cx.input_list(0..cx.input_count())?;
            let loss = mean(operands[0])?;
            if must_be_finite {
                check_finite(loss)?;
            }
            cx.output(loss.cast(DType::F64))?;
            let rows = operands[metrics..].iter().find_map(|input| input.size(0).ok()).unwrap_or(1);
            operands[1..metrics].iter().try_for_each(|share| cx.output(mean(share.cast(DType::F64))? * rows as f64))
        })?;
        program.set_outputs(outputs.collect());
        let (function, (state, frozen, reached)) = (model.function(program), Default::default());
        Ok(Self { entry, label: None, function, state, trainable: None, frozen, reached })
    }

    pub fn has_accuracy(&self) -> bool {
        self.label.as_ref().map_or_else(|| self.entry.output("accuracy").is_some(), |label| label.loss.classifies())
    }

    /// The rate is a variable, so that one plan serves a whole schedule.
    pub fn set_learning_rate(&self, rate: f32) -> Result<()> {
        let variable = Variable::of(&self.state[RATE])?;
        let mut held = variable.lend();
        let written = held.iter_mut().try_for_each(|held| held.values_mut().map(|values| values.fill(rate)));
        variable.give_back(held);
        written
    }

    pub fn set_class_weights(&self, table: Tensor) -> Result<()> {
        Variable::of(&self.state[CLASS_WEIGHTS])?.replace(Some(table));
        Ok(())
    }

    /// Handles to the optimizer's variables, each with its key in a checkpoint.
    pub fn optimizer_state(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.state.iter().skip(COUNTER).filter_map(|handle| Some((handle.object::<Variable>()?.name(), handle)))
    }

    pub fn plan(&self, model: &Model) -> TrainingPlan {
        let with_gradient = |wanted: bool| {
            let pairs = self.trainable.iter().flatten().zip(self.reached.get().into_iter().flatten());
            pairs.filter(|(_, reached)| **reached == wanted).map(|(&index, _)| model.variable_info(index)).collect()
        };
        TrainingPlan {
            source: self.entry.title.clone(),
            trained: self.trainable.is_some().then(|| with_gradient(true)),
            unreached: with_gradient(false),
            frozen: self.frozen.iter().map(|&index| model.variable_info(index)).collect(),
        }
    }
}

fn fresh_state(saved: &[SavedVariable], trainable: &[usize], optimizer: &Optimizer) -> Result<Vec<Tensor>> {
    let mut state = vec![
        Variable::handle_to("the learning rate", Tensor::scalar(0f32)),
        Variable::handle_to("the class weights", Tensor::vector(&[1f32])),
        Variable::handle_to("optimizer/steps", Tensor::scalar(0i64)),
    ];
    for &index in trainable {
        let SavedVariable { name, value, .. } = &saved[index];
        for slot in 0..optimizer.slot_count() {
            let zeros = Tensor::zeros(value.dtype(), value.shape())?;
            state.push(Variable::handle_to(format!("optimizer/{index}/{name}/{slot}"), zeros));
        }
    }
    Ok(state)
}

/// The position of the only output that is `wanted`.
fn only(entry: &Entry, wanted: impl Fn(&TensorInfo) -> bool) -> Option<usize> {
    let mut found = (0..entry.outputs.len()).filter(|&at| wanted(&entry.outputs[at]));
    found.next().filter(|_| found.next().is_none())
}

/// The position of the output that the loss applies to.
fn prediction(entry: &Entry, objective: &Objective) -> Result<usize> {
    let found = match &objective.prediction {
        Some(name) => entry.output(name),
        None => only(entry, |output| output.dtype.is_float()).or_else(|| entry.output(&objective.label)),
    };
    match found.filter(|&at| entry.outputs[at].dtype.is_float()) {
        Some(at) => Ok(at),
        None => bail!(
            InvalidArgument,
            "{} gives {}; name the floating-point one that is the prediction for `{}`",
            entry.title,
            entry.output_names(),
            objective.label
        ),
    }
}

fn check_finite(loss: Expr<'_>) -> Result<()> {
    loss.builder().check(loss.is_finite(), loss, DIVERGED, "the loss is {}")
}

fn check_unchanged(cx: &mut Lowering, statistics: Range<usize>) -> Result<()> {
    for at in statistics {
        let initial = cx.initial_value(at)?;
        if cx.read(at, initial.dtype())? != initial {
            let name = cx.variable(at)?.name();
            bail!(Unimplemented, "`{name}` is updated in a loop or under a condition, so it cannot be frozen");
        }
    }
    Ok(())
}

/// Gives the step's outputs, and returns the loss with its penalties.
fn lower_loss<'b>(
    cx: &mut Lowering<'_, 'b>,
    operands: &Operands,
    spec: &LabelSpec,
    from_logits: Option<bool>,
    weighs_classes: bool,
) -> Result<Expr<'b>> {
    let (output, labels) = (cx.input(Operands::OUTPUT)?, cx.input(Operands::LABELS)?);
    let (shape, rows) = (output.shape(), labels.size(0)?);
    ensure!(shape.first() == Some(&rows), "the output `{}` has the shape {shape} for {rows} rows", spec.output.name);
    spec.check_shape(&labels.shape(), &(&shape).into())?;
    // Where the signature tells the number of classes, the labels were checked before the first step.
    let classes = shape[shape.rank() - 1];
    if spec.loss.is_sparse() && spec.output.width() != Some(classes) {
        let rule = format!("the model has {classes} classes, numbered from 0");
        cx.check(labels.less(classes as f64), labels, format!("a label is {{}}, which is out of range: {rule}"))?;
    }
    let (mut losses, is_right) = spec.loss.apply(output, labels, from_logits, spec.loss_dtype())?;
    if weighs_classes {
        let table = cx.read(operands.state(CLASS_WEIGHTS), DType::F32)?.cast(losses.dtype());
        let weights = class_weights::look_up(table, labels, &shape, spec.loss)?;
        losses = losses * if losses.rank() == 1 { weights.reshape([rows])? } else { weights };
    }
    let mut loss = mean(losses)?;
    for penalty in cx.input_list(operands.penalties.clone())? {
        loss = loss + penalty.cast(loss.dtype()).reduce_all(BinaryOp::Add)?;
    }
    cx.output(loss)?;
    if let Some(is_right) = is_right {
        cx.output(is_right.cast(DType::F32).reduce_all(BinaryOp::Add)? / (is_right.count() / rows) as f64)?;
    }
    Ok(loss)
}

/// Applies the optimizer, and returns whether each variable got a gradient.
fn lower_update<'b>(
    cx: &mut Lowering<'_, 'b>,
    operands: &Operands,
    loss: Expr<'b>,
    optimizer: &Optimizer,
) -> Result<Vec<bool>> {
    let variables = operands.trained.clone().map(|at| cx.initial_value(at)).collect::<Result<Vec<_>>>()?;
    let gradients = gradients(&[(loss, loss.literal(1.0))], &variables)?;
    ensure!(gradients.iter().any(Option::is_some), "it depends on no trainable variable, so nothing can be trained");
    let (counter, rate) = (operands.state(COUNTER), cx.read(operands.state(RATE), DType::F32)?);
    let step = cx.read(counter, DType::I64)? + 1.0;
    if optimizer.counts_steps() {
        cx.write(counter, step)?;
    }
    let reached = (0..gradients.len()).filter(|&index| gradients[index].is_some());
    for (index, gradient) in
        reached.zip(optimizer.clip(gradients.iter().flatten().copied().map(Gradient::new).collect())?)
    {
        let (variable, dtype) = (operands.trained.start + index, gradient.dense.dtype());
        let places = (counter + 1 + index * optimizer.slot_count()..).take(optimizer.slot_count());
        let mut slots = places.clone().map(|at| cx.read(at, dtype)).collect::<Result<Vec<_>>>()?;
        let value = optimizer.update(cx.read(variable, dtype)?, &gradient, &mut slots, step, rate)?;
        places.zip(slots).try_for_each(|(at, slot)| cx.write(at, slot))?;
        cx.write(variable, value)?;
    }
    Ok(gradients.iter().map(Option::is_some).collect())
}
