//! The program that runs once for each batch.

use std::sync::{Arc, OnceLock};

use ringstep_ir::{BinaryOp, Expr, gradients};
use ringstep_ops::{Lowering, Slot, Variable};
use ringstep_runtime::Function;
use ringstep_tensor::{Code, DType, Result, Tensor, bail, ensure};

use super::loss::mean;
use super::{Objective, Optimizer, TrainingPlan};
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
    /// Handles to the optimizer's variables.
    pub state: Vec<Tensor>,
    /// The variables that an optimizer may update, if there is one of ours.
    trainable: Option<Vec<usize>>,
    /// Whether each of those gets a gradient, once the step has been traced.
    reached: Arc<OnceLock<Vec<bool>>>,
}

/// Where the lowering of the loss finds things among its inputs.
struct Operands {
    penalties: std::ops::Range<usize>,
    variables: std::ops::Range<usize>,
}

impl Operands {
    const OUTPUT: usize = 0;
    const LABELS: usize = 1;

    /// The optimizer's step counter, which its slots follow.
    fn counter(&self) -> usize {
        self.variables.end
    }
}

impl Step {
    /// Compares an output of `entry` with a label and, given an optimizer, updates the trainable variables.
    pub fn by_label(model: &Model, entry: Entry, objective: &Objective, optimizer: Option<Optimizer>) -> Result<Self> {
        let output = prediction(&entry, objective)?;
        let label =
            LabelSpec { name: objective.label.clone(), loss: objective.loss, output: entry.outputs[output].clone() };
        let saved = model.file().variables();
        let is_trainable = |&index: &usize| saved[index].trainable && saved[index].value.dtype().is_float();
        let trainable = optimizer.map(|_| Vec::from_iter((0..saved.len()).filter(is_trainable)));
        let mut state = Vec::new();
        if let (Some(optimizer), Some(trainable)) = (optimizer, &trainable) {
            ensure!(!trainable.is_empty(), "the model has no floating-point variable that was saved as trainable");
            state.push(Variable::handle_to("the optimizer's step count", Tensor::scalar(0i64)));
            for saved in trainable.iter().flat_map(|&index| std::iter::repeat_n(&saved[index], optimizer.slot_count()))
            {
                let zeros = Tensor::zeros(saved.value.dtype(), saved.value.shape())?;
                state.push(Variable::handle_to(format!("the optimizer's state for {}", saved.name), zeros));
            }
        }

        let (mut program, variables, results) = entry.extend(&[label.dtype()], &vec![DType::Resource; state.len()])?;
        let trained: Vec<Slot> = trainable.iter().flatten().map(|&index| variables[index]).collect();
        let penalties = &results[entry.outputs.len()..];
        let mut inputs = [&[results[output], entry.inputs.len()], penalties, &trained].concat();
        let first_variable = inputs.len() - trained.len();
        let operands =
            Operands { penalties: Operands::LABELS + 1..first_variable, variables: first_variable..inputs.len() };
        inputs.extend(program.input_dtypes().len() - state.len()..program.input_dtypes().len());

        let reached = Arc::new(OnceLock::new());
        let outputs = &[label.loss_dtype(), DType::F32][..1 + usize::from(label.loss.classifies())];
        let (spec, from_logits, found) = (label.clone(), objective.from_logits, reached.clone());
        let outputs = program.push_lowering("the loss", &inputs, outputs, move |cx| {
            let loss = lower_loss(cx, &operands, &spec, from_logits)?;
            let Some(optimizer) = &optimizer else { return Ok(()) };
            check_finite(loss)?;
            let reached = lower_update(cx, &operands, loss, optimizer)?;
            found.get_or_init(|| reached);
            Ok(())
        })?;
        program.differentiate_by(trained);
        program.set_outputs(outputs.collect());
        Ok(Self { entry, label: Some(label), function: model.function(program), state, trainable, reached })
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
        let function = model.function(program);
        Ok(Self { entry, label: None, function, state: Vec::new(), trainable: None, reached: Arc::default() })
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
        }
    }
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

/// Gives the step's outputs, and returns the loss with its penalties.
fn lower_loss<'b>(
    cx: &mut Lowering<'_, 'b>,
    operands: &Operands,
    spec: &LabelSpec,
    from_logits: Option<bool>,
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
    let (mut loss, is_right) = spec.loss.apply(output, labels, from_logits, spec.loss_dtype())?;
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
    let variables = operands.variables.clone().map(|at| cx.initial_value(at)).collect::<Result<Vec<_>>>()?;
    let gradients = gradients(&[(loss, loss.literal(1.0))], &variables)?;
    ensure!(gradients.iter().any(Option::is_some), "it depends on no trainable variable, so nothing can be trained");
    let step = cx.read(operands.counter(), DType::I64)? + 1.0;
    if optimizer.counts_steps() {
        cx.write(operands.counter(), step)?;
    }
    for (index, gradient) in gradients.iter().enumerate() {
        let Some(gradient) = *gradient else { continue };
        let (variable, dtype) = (operands.variables.start + index, gradient.dtype());
        let places = (operands.counter() + 1 + index * optimizer.slot_count()..).take(optimizer.slot_count());
        let mut slots = places.clone().map(|at| cx.read(at, dtype)).collect::<Result<Vec<_>>>()?;
        let value = optimizer.update(cx.read(variable, dtype)?, gradient, &mut slots, step)?;
        places.zip(slots).try_for_each(|(at, slot)| cx.write(at, slot))?;
        cx.write(variable, value)?;
    }
    Ok(gradients.iter().map(Option::is_some).collect())
}
