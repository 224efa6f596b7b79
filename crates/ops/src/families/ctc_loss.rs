//! Connectionist temporal classification (Graves et al., 2006): the likelihood of labels over all their alignments.

use ringstep_ir::{BinaryOp, Expr, Indexing, Loop, Prim, Type, gradients};
use ringstep_tensor::{DType, Result, ensure};

use super::common::{expect_shape, parts, sizes};
use super::gather::ROWS;
use crate::Lowering;
use crate::registry::Registry;

/// Stands for the logarithm of zero, whose gradients would be NaN.
const IMPOSSIBLE: f64 = -1e30;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32) -> (loss: T, \
         gradient: T) {preprocess_collapse_repeated: bool = false, ctc_merge_repeated: bool = true, \
         ignore_longer_outputs_than_inputs: bool = false, T: type = float32}",
        |cx| loss(cx, Blank::Last),
    );
    ops.op(
        "CTCLossV2(inputs: float32, labels_indices: int64, labels_values: int32, sequence_length: int32) -> \
         (loss: float32, gradient: float32) {preprocess_collapse_repeated: bool = false, \
         ctc_merge_repeated: bool = true, ignore_longer_outputs_than_inputs: bool = false}",
        |cx| loss(cx, Blank::First),
    );
}

/// Which class means that there is no label.
#[derive(Clone, Copy, PartialEq)]
enum Blank {
    First,
    Last,
}

/// Each example's labels, with a blank before, between and after them.
struct States<'b> {
    /// `[batch, states]`. Those beyond an example's end are blank.
    classes: Expr<'b>,
    /// How many labels each example has, and how many it was given.
    kept: Expr<'b>,
    given: Expr<'b>,
}

impl<'b> States<'b> {
    fn of(cx: &mut Lowering<'_, 'b>, batch: usize, classes: usize, blank: Blank) -> Result<Self> {
        let (builder, places, labels) = (cx.builder(), cx.input(1)?, cx.input(2)?.cast(DType::I64));
        let [count] = sizes(labels, "the labels")?;
        expect_shape(places, &[count, 2], "labels_indices")?;
        let [owners, _] = parts(places)?;
        let owners = cx.checked_indices(owners.squeeze(&[1])?, batch, "example")?;
        let position = builder.iota(DType::I64, count)?;
        let previous = |values: Expr<'b>| values.gather(position - 1.0, ROWS);
        cx.check(owners.greater_equal(previous(owners)?), owners, "the labels of example {} are out of order")?;
        cx.check(labels.greater_equal(0.0), labels, "a label cannot be {}")?;
        let continues = owners.equal(previous(owners)?) & position.greater(0.0);
        // Labels from the blank on only pad an example's end.
        let is_label = labels.less(classes as f64 - f64::from(blank == Blank::Last));
        cx.check(!(continues & is_label & !previous(is_label)?), labels, "the label {} follows a blank")?;
        let is_repeat = continues
            & labels.equal(previous(labels)?)
            & builder.constant(cx.attr::<bool>("preprocess_collapse_repeated")?);
        let is_kept = is_label & !is_repeat;

        let running = |values: Expr<'b>| values.apply(Prim::Cumulative(BinaryOp::Add, 0), &[]);
        let per_example = |counted: Expr<'b>| {
            builder.zeros(&Type::new(DType::I64, [batch]))?.scatter(owners, counted, ROWS, Some(BinaryOp::Add))
        };
        let kept = per_example(is_kept.cast(DType::I64))?;
        let given = per_example(labels.literal(1.0).broadcast_to([count])?)?;
        cx.check(given.greater(0.0), builder.iota(DType::I64, batch)?, "example {} has no labels")?;
        let width = 2 * cx.bound_of(kept)? + 1;
        let rank = running(is_kept.cast(DType::I64))? - (running(kept)? - kept).gather(owners, ROWS)?;
        let at = (owners * width as f64 + rank * 2.0 - 1.0).when(is_kept, -1.0);
        let blanks = labels.literal(if blank == Blank::Last { classes as f64 - 1.0 } else { 0.0 });
        let classes = blanks.broadcast_to([batch * width])?.scatter(at, labels, ROWS, None)?;
        Ok(Self { classes: classes.reshape([batch, width])?, kept, given })
    }
}

/// Each state's value from so many states before it.
fn shifted<'b>(x: Expr<'b>, by: usize, fill: f64) -> Result<Expr<'b>> {
    let [batch, width] = sizes(x, "the states")?;
    x.pad(vec![(0..batch).into(), (by..by + width).into()], [batch, by + width], x.literal(fill))?
        .slice_axis(1, 0..width)
}

fn log_sum<'b, const N: usize>(terms: [Expr<'b>; N]) -> Expr<'b> {
    let top = terms.iter().fold(terms[0], |top, &term| top.max(term)).stop_gradient();
    terms[1..].iter().fold((terms[0] - top).exp(), |sum, &term| sum + (term - top).exp()).log() + top
}

/// The log-likelihood of each example, from `emitted: [batch, time, states]`.
fn forward<'b>(emitted: Expr<'b>, states: &States<'b>, lengths: Expr<'b>, merges: bool) -> Result<Expr<'b>> {
    let (builder, [batch, time, width]) = (emitted.builder(), sizes(emitted, "the emissions")?);
    let state = builder.iota(DType::I64, width)?;
    let (is_label, merges) = ((state % 2.0).equal(1.0), builder.constant(merges));
    let may_skip = is_label & !(merges & states.classes.equal(shifted(states.classes, 2, -1.0)?));
    let start = emitted.literal(0.0).when(state.equal(0.0), IMPOSSIBLE).broadcast_to([batch, width])?;

    let mut open = Loop::open(builder, time);
    let before = open.carry(start);
    let (stayed, skipped) = (before.when(merges | !is_label, IMPOSSIBLE), shifted(before, 2, IMPOSSIBLE)?);
    let arrived = log_sum([stayed, shifted(before, 1, IMPOSSIBLE)?, skipped.when(may_skip, IMPOSSIBLE)]);
    let after = (arrived + emitted.move_axis(1, 0)?.gather(open.index(), ROWS)?).max(IMPOSSIBLE);
    let next = after.when(lengths.expand_dims(1)?.greater(open.index()), before);
    let last = open.close(&[next], &[])?.0[0];

    let at_end = |values: Expr<'b>| values.gather(states.kept * 2.0, Indexing { axis: 1, batch: 1 });
    Ok(log_sum([at_end(last)?, at_end(shifted(last, 1, IMPOSSIBLE)?)?]))
}

fn loss(cx: &mut Lowering, blank: Blank) -> Result<()> {
    let [logits, _, _, lengths] = cx.inputs()?;
    let [time, batch, classes] = sizes(logits, "the inputs")?;
    ensure!(logits.count() > 0, "the inputs of shape {} are empty", logits.shape());
    expect_shape(lengths, &[batch], "sequence_length")?;
    cx.checked_indices(lengths, time + 1, "length")?;
    let states = States::of(cx, batch, classes, blank)?;
    let fits = states.given.less_equal(lengths.cast(DType::I64));
    if !cx.attr::<bool>("ignore_longer_outputs_than_inputs")? {
        cx.check(fits, states.given, "there are too few steps for {} labels")?;
    }

    let log_shares = logits.stop_gradient().log_softmax()?.max(IMPOSSIBLE).watched();
    let emitted = log_shares.move_axis(1, 0)?.gather(states.classes, Indexing { axis: 2, batch: 1 })?;
    let likelihood = forward(emitted, &states, lengths, cx.attr("ctc_merge_repeated")?)?;
    let is_possible = likelihood.greater(IMPOSSIBLE / 2.0);
    // How much of the likelihood passes through each class at each step is its gradient.
    let visits = gradients(&[(likelihood, is_possible.cast(logits.dtype()))], &[log_shares])?[0];
    let counts = cx.builder().iota(DType::I32, time)?.expand_dims(1)?.less(lengths) & fits;
    let gradient = (log_shares.exp() - visits.unwrap_or(logits.literal(0.0))).when(counts.expand_dims(2)?, 0.0);
    let loss = (-likelihood).when(is_possible, f64::INFINITY).when(fits, 0.0);
    let loss = cx.with_slopes(loss, [logits], |dy| Ok([gradient * dy.expand_dims(1)?]))?;
    cx.output_all([loss, gradient])
}
