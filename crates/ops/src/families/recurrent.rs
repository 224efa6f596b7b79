//! The fused LSTM and GRU cells of TensorFlow 1, and their gradient ops.

use ringstep_ir::{Expr, Loop, Span};
use ringstep_tensor::{Result, ensure};

use super::common::{alike, expect_shape, natural, parts, sizes};
use super::gather::ROWS;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    use Order::{CandidateFirst, ForgetFirst};
    ops.op(
        "LSTMBlockCell(x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, cs: T, f: T, \
         o: T, ci: T, co: T, h: T) {forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = false, \
         T: type}",
        |cx| {
            let (lstm, x) = (Lstm::of(cx, 0, CandidateFirst)?, cx.input(0)?);
            cx.output_all(lstm.step(cx, x, lstm.state)?)
        },
    );
    ops.op(
        "LSTMBlockCellGrad(x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, i: T, cs: T, f: T, \
         o: T, ci: T, co: T, cs_grad: T, h_grad: T) -> (cs_prev_grad: T, dicfo: T, wci_grad: T, wcf_grad: T, \
         wco_grad: T) {use_peephole: bool, T: type}",
        |cx| {
            let lstm = Lstm::of(cx, 0, CandidateFirst)?;
            let [i, cs, f, o, ci, co, d_cs, d_h] = alike_inputs(cx, 8, &lstm.state[0].shape())?;
            let (d_before, d_gates) = lstm.step_back(lstm.state[0], [i, f, o, ci, co], [d_cs, d_h])?;
            cx.output_all([d_before, d_gates])?;
            cx.output_all(lstm.peephole_gradients(d_gates, lstm.state[0], cs)?)
        },
    );
    ops.op(
        "BlockLSTM(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, \
         cs: T, f: T, o: T, ci: T, co: T, h: T) {forget_bias: float = 1.0, cell_clip: float = 3.0, \
         use_peephole: bool = false, T: type}",
        |cx| sequence(cx, CandidateFirst),
    );
    ops.op(
        "BlockLSTMV2(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> (i: T, \
         cs: T, f: T, o: T, ci: T, co: T, h: T) {cell_clip: float = 0.0, use_peephole: bool = false, T: type}",
        |cx| sequence(cx, ForgetFirst),
    );
    alike!(ops, "(seq_len_max: int64, x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T, i: T, cs: T, \
         f: T, o: T, ci: T, co: T, h: T, cs_grad: T, h_grad: T) -> (x_grad: T, cs_prev_grad: T, h_prev_grad: T, \
         w_grad: T, wci_grad: T, wcf_grad: T, wco_grad: T, b_grad: T) {use_peephole: bool, T: type}", {
        BlockLSTMGrad => |cx| sequence_gradient(cx, CandidateFirst),
        BlockLSTMGradV2 => |cx| sequence_gradient(cx, ForgetFirst),
    });
    ops.op(
        "GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> (r: T, u: T, c: T, h: T) {T: type}",
        gru,
    );
    ops.op(
        "GRUBlockCellGrad(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T, r: T, u: T, c: T, d_h: T) -> (d_x: T, \
         d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T) {T: type}",
        gru_gradient,
    );
}

/// `N` inputs from `first` on, which must all have this shape.
fn alike_inputs<'b, const N: usize>(cx: &mut Lowering<'_, 'b>, first: usize, shape: &[usize]) -> Result<[Expr<'b>; N]> {
    let mut inputs = [cx.input(first)?; N];
    for (index, input) in (first..).zip(&mut inputs) {
        *input = cx.input(index)?;
        expect_shape(*input, shape, &format!("input {index}"))?;
    }
    Ok(inputs)
}

/// The rows of a weight matrix for the input, and those for the state.
fn split_weights(weights: Expr<'_>, [inputs, units]: [usize; 2], gates: usize) -> Result<[Expr<'_>; 2]> {
    expect_shape(weights, &[inputs + units, gates * units], "the weights")?;
    Ok([weights.slice_axis(0, 0..inputs)?, weights.slice_axis(0, inputs..inputs + units)?])
}

/// Which comes second of the four gates. The input gate is first, and the output gate last.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    CandidateFirst,
    ForgetFirst,
}

impl Order {
    /// From this order to input, candidate, forget, output; or back.
    fn arrange<T>(self, [input, second, third, output]: [T; 4]) -> [T; 4] {
        if self == Self::CandidateFirst { [input, second, third, output] } else { [input, third, second, output] }
    }
}

struct Lstm<'b> {
    /// The cell and the output before the first step.
    state: [Expr<'b>; 2],
    weights: [Expr<'b>; 2],
    /// From the cell to the input, forget and output gates.
    peepholes: Option<[Expr<'b>; 3]>,
    bias: Expr<'b>,
    order: Order,
}

impl<'b> Lstm<'b> {
    /// Reads the inputs from `x` on, which has an axis of steps if it is input 1.
    fn of(cx: &mut Lowering<'_, 'b>, first: usize, order: Order) -> Result<Self> {
        let (x, [batch, units]) = (cx.input(first)?, sizes(cx.input(first + 1)?, "cs_prev")?);
        ensure!(x.rank() == first + 2 && x.size(first)? == batch, "x of shape {} does not fit the state", x.shape());
        let [bias] = alike_inputs(cx, first + 7, &[4 * units])?;
        Ok(Self {
            state: alike_inputs(cx, first + 1, &[batch, units])?,
            weights: split_weights(cx.input(first + 3)?, [x.size(first + 1)?, units], 4)?,
            peepholes: if cx.attr("use_peephole")? { Some(alike_inputs(cx, first + 4, &[units])?) } else { None },
            bias,
            order,
        })
    }

    fn with_peephole(&self, sum: Expr<'b>, gate: usize, cell: Expr<'b>) -> Expr<'b> {
        self.peepholes.map_or(sum, |peepholes| sum + cell * peepholes[gate])
    }

    /// The op's seven outputs for one step.
    fn step(&self, cx: &Lowering, x: Expr<'b>, [before, output]: [Expr<'b>; 2]) -> Result<[Expr<'b>; 7]> {
        let sums = x.dot(self.weights[0])? + self.bias + output.dot(self.weights[1])?;
        let [i, ci, f, o] = self.order.arrange(parts(sums)?);
        let (i, ci) = (self.with_peephole(i, 0, before).sigmoid(), ci.tanh());
        let f = self.with_peephole(f + cx.attr_or("forget_bias", 0.0)?, 1, before).sigmoid();
        let (mut cell, limit) = (i * ci + f * before, cx.attr::<f64>("cell_clip")?);
        if limit > 0.0 {
            // TensorFlow's gradient passes the clipping as if it were not there.
            cell = cell.min(limit).max(-limit).stop_gradient() + (cell - cell.stop_gradient());
        }
        let (o, co) = (self.with_peephole(o, 2, cell).sigmoid(), cell.tanh());
        Ok([i, cell, f, o, ci, co, o * co])
    }

    /// The gradients of the cell before a step and of the gates' sums, from those of the cell and the output after it.
    fn step_back(
        &self,
        before: Expr<'b>,
        [i, f, o, ci, co]: [Expr<'b>; 5],
        [d_cell, d_output]: [Expr<'b>; 2],
    ) -> Result<(Expr<'b>, Expr<'b>)> {
        let d_o = o * (1.0 - o) * d_output * co;
        let d_cell = self.with_peephole((1.0 - co.square()) * d_output * o + d_cell, 2, d_o);
        let (d_i, d_f) = (i * (1.0 - i) * d_cell * ci, f * (1.0 - f) * d_cell * before);
        let d_gates = Expr::concat(&self.order.arrange([d_i, (1.0 - ci.square()) * d_cell * i, d_f, d_o]), 1)?;
        Ok((self.with_peephole(self.with_peephole(d_cell * f, 0, d_i), 1, d_f), d_gates))
    }

    fn peephole_gradients(&self, d_gates: Expr<'b>, before: Expr<'b>, after: Expr<'b>) -> Result<[Expr<'b>; 3]> {
        let ([d_i, _, d_f, d_o], shape) = (self.order.arrange(parts(d_gates)?), [self.bias.count() / 4].into());
        let total = |terms: Expr<'b>| match self.peepholes {
            Some(_) => terms.sum_to(&shape),
            None => terms.literal(0.0).broadcast_to(&shape),
        };
        Ok([total(d_i * before)?, total(d_f * before)?, total(d_o * after)?])
    }
}

/// How many steps are taken, of how many that `x` has.
fn steps(cx: &mut Lowering) -> Result<[usize; 2]> {
    let (taken, all) = (natural(cx.int(0)?, "seq_len_max")?, cx.input(1)?.size(0)?);
    ensure!(taken <= all, "seq_len_max is {taken}, but x has {all} steps");
    Ok([taken, all])
}

/// Zeros for the steps that are not taken.
fn extended(steps: Expr<'_>, all: usize) -> Result<Expr<'_>> {
    steps.pad(Span::whole(&steps.shape()), steps.shape().with(0, all), steps.literal(0.0))
}

/// Runs `step` so many times over a cell and an output. It gives their next values, and `N` values to stack.
fn scan<'b, const N: usize>(
    count: usize,
    state: [Expr<'b>; 2],
    step: impl FnOnce(Expr<'b>, [Expr<'b>; 2]) -> Result<([Expr<'b>; 2], [Expr<'b>; N])>,
) -> Result<(Vec<Expr<'b>>, Vec<Expr<'b>>)> {
    let mut open = Loop::open(state[0].builder(), count.max(1));
    let (next, stacked) = step(open.index(), state.map(|initial| open.carry(initial)))?;
    let (last, stacks) = open.close(&next, &stacked)?;
    let stacks = stacks.iter().map(|stack| stack.slice_axis(0, 0..count)).collect::<Result<_>>()?;
    Ok((if count == 0 { state.to_vec() } else { last }, stacks))
}

fn sequence(cx: &mut Lowering, order: Order) -> Result<()> {
    let (lstm, x, [taken, all]) = (Lstm::of(cx, 1, order)?, cx.input(1)?, steps(cx)?);
    let (_, stacks) = scan(taken, lstm.state, |time, state| {
        lstm.step(cx, x.gather(time, ROWS)?, state).map(|outputs| ([outputs[1], outputs[6]], outputs))
    })?;
    stacks.into_iter().try_for_each(|stack| cx.output(extended(stack, all)?))
}

fn sequence_gradient(cx: &mut Lowering, order: Order) -> Result<()> {
    let (lstm, x, [taken, all]) = (Lstm::of(cx, 1, order)?, cx.input(1)?, steps(cx)?);
    let [batch, units] = sizes(lstm.state[0], "cs_prev")?;
    let [i, cs, f, o, ci, co, h, d_cs, d_h] = alike_inputs(cx, 9, &[all, batch, units])?;
    let earlier = |at: usize, later| Expr::concat(&[lstm.state[at].expand_dims(0)?, later], 0)?.slice_axis(0, 0..taken);
    let (cells, outputs) = (earlier(0, cs)?, earlier(1, h)?);
    let (d_state, d_gates) = scan(taken, [cx.builder().zeros(&lstm.state[0].ty())?; 2], |step, [d_cell, d_output]| {
        let now = |steps| Expr::gather(steps, taken as f64 - 1.0 - step, ROWS);
        let gates = [now(i)?, now(f)?, now(o)?, now(ci)?, now(co)?];
        let (d_cell, d_gates) = lstm.step_back(now(cells)?, gates, [d_cell + now(d_cs)?, d_output + now(d_h)?])?;
        Ok(([d_cell, d_gates.dot(lstm.weights[1].matrix_transpose()?)?], [d_gates]))
    })?;
    let d_gates = d_gates[0].reverse(0)?;
    let seen = Expr::concat(&[x.slice_axis(0, 0..taken)?, outputs], 2)?;
    let seen = seen.reshape([taken * batch, seen.size(2)?])?.matrix_transpose()?;
    let d_x = extended(d_gates.dot(lstm.weights[0].matrix_transpose()?)?, all)?;
    cx.output_all([d_x, d_state[0], d_state[1], seen.dot(d_gates.reshape([taken * batch, 4 * units])?)?])?;
    cx.output_all(lstm.peephole_gradients(d_gates, cells, cs.slice_axis(0, 0..taken)?)?)?;
    cx.output(d_gates.sum_to(&lstm.bias.shape())?)
}

/// The weights of the two gates, and those of the candidate.
fn gru_weights<'b>(cx: &mut Lowering<'_, 'b>) -> Result<[[Expr<'b>; 2]; 2]> {
    let [x, before, gates, candidate, gate_bias, candidate_bias] = cx.inputs()?;
    let ([batch, inputs], [_, units]) = (sizes(x, "x")?, sizes(before, "h_prev")?);
    expect_shape(before, &[batch, units], "h_prev")?;
    expect_shape(gate_bias, &[2 * units], "b_ru").and(expect_shape(candidate_bias, &[units], "b_c"))?;
    Ok([split_weights(gates, [inputs, units], 2)?, split_weights(candidate, [inputs, units], 1)?])
}

fn gru(cx: &mut Lowering) -> Result<()> {
    let ([x, before, _, _, gate_bias, candidate_bias], [gates, candidate]) = (cx.inputs()?, gru_weights(cx)?);
    let [reset, update] = parts((x.dot(gates[0])? + gate_bias + before.dot(gates[1])?).sigmoid())?;
    let fresh = (x.dot(candidate[0])? + candidate_bias + (before * reset).dot(candidate[1])?).tanh();
    cx.output_all([reset, update, fresh, update * (before - fresh) + fresh])
}

fn gru_gradient(cx: &mut Lowering) -> Result<()> {
    let (before, [gates, candidate]) = (cx.input(1)?, gru_weights(cx)?);
    let [reset, update, fresh, d_h] = alike_inputs(cx, 6, &before.shape())?;
    let d_fresh = d_h * (1.0 - update) * (1.0 - fresh.square());
    let d_kept = d_fresh.dot(candidate[1].matrix_transpose()?)?;
    let d_gates = [d_kept * before * reset * (1.0 - reset), d_h * (before - fresh) * update * (1.0 - update)];
    let d_gates = Expr::concat(&d_gates, 1)?;
    let d_x = d_gates.dot(gates[0].matrix_transpose()?)? + d_fresh.dot(candidate[0].matrix_transpose()?)?;
    let d_before = d_gates.dot(gates[1].matrix_transpose()?)? + d_kept * reset + d_h * update;
    cx.output_all([d_x, d_before, d_fresh, d_gates])
}
