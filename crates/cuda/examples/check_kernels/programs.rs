//! Whole steps, with loops, gradients, variables that are overwritten, and checks that must stop that.

use rand::prelude::*;
use ringstep_ir::{BinaryOp, Expr, Indexing, Loop, gradients};
use ringstep_tensor::DType::{C64, F32, F64, I32};
use ringstep_tensor::{Code, Result};

use crate::Case;

/// In float64, all sums of these steps' whole numbers are exact.
struct Layers<'c, 'b> {
    case: &'c mut Case<'b>,
    variables: Vec<(usize, Expr<'b>)>,
}

impl<'b> Layers<'_, 'b> {
    fn variable(&mut self, shape: [usize; 2]) -> Expr<'b> {
        let value = self.case.drawn(F64, shape, -1..2);
        self.variables.push((self.case.params.len() - 1, value));
        value
    }

    fn layer(&mut self, x: Expr<'b>, loops_left: usize) -> Result<Expr<'b>> {
        let ([rows, width], fresh) = ([x.size(0)?, x.size(1)?], self.case.one_of(&[3, 8, 20]));
        let y = match self.case.rng.random_range(0..6 + loops_left) {
            0 => x.dot(self.variable([width, fresh]))?.relu().dot(self.variable([fresh, width]))?,
            1 => x * self.variable([1, width]) + x.sum(&[0])?,
            2 => x - x.reduce(BinaryOp::Max, &[1])?.stop_gradient() + x.sum(&[1])?,
            3 => x + self.variable([30, width]).gather(self.case.drawn(I32, [rows], 0..30), Indexing::default())?,
            4 => Expr::concat(&[x.relu(), x * 2.0], 1)?.slice_axis(1, 1..width + 1)?,
            5 => x.reverse(0)? + x.abs(),
            _ => {
                let length = self.case.rng.random_range(1..5);
                let sequence = self.case.small(F64, [length, rows, width]) + x;
                let mut open = Loop::open(self.case.builder, length);
                let state = open.carry(x);
                let next = self.layer(state + sequence.gather(open.index(), Indexing::default())?, loops_left - 1)?;
                let (finals, stacks) = open.close(&[next], &[next])?;
                finals[0] + stacks[0].sum(&[0])?.squeeze(&[0])?
            }
        };
        Ok(y.min(3.0).max(-3.0))
    }
}

pub fn steps(case: &mut Case) -> Result<()> {
    let shape = [case.one_of(&[1, 5, 64, 600]), case.one_of(&[2, 17, 32])];
    let mut layers = Layers { case, variables: Vec::new() };
    let mut x = layers.variable(shape);
    for _ in 0..3 {
        x = layers.layer(x, 2)?;
    }
    let (Layers { case, variables }, loss) = (layers, x.reduce_all(BinaryOp::Add)?);
    let slopes = gradients(&[(loss, loss.literal(1.0))], &Vec::from_iter(variables.iter().map(|it| it.1)))?;
    case.outputs.push(loss.output());
    for (&(param, value), slope) in variables.iter().zip(slopes) {
        let base = if case.rng.random_bool(0.3) { value.reverse(0)? } else { value };
        case.outputs.extend(slope.map(|slope| (base - slope).overwriting(param)));
    }
    Ok(())
}

/// Steps along rows, which may share blocks, among steps across them, which must not.
pub fn rows(case: &mut Case) -> Result<()> {
    let (rows, width) = (case.one_of(&[7, 45, 128, 1024]), case.one_of(&[10, 64, 100, 128]));
    let mut x = case.small(F32, [rows, width]);
    for _ in 0..6 {
        let (half, axis) = (width / 2, case.one_of(&[1, 1, 1, 0]));
        let y = match case.rng.random_range(0..6) {
            0 => x - x.reduce(BinaryOp::Max, &[axis])? + 2.0,
            1 => x + (x.square().sum(&[axis])? * 0.125).floor().binary(BinaryOp::Rem, 2.0),
            2 => Expr::concat(&[x.slice_axis(1, half..width)? + 1.0, x.slice_axis(1, 0..half)? - 1.0], 1)?,
            3 => x - x.reverse(axis)? + 1.0,
            4 => x * x.slice_axis(axis, 1..2)? + case.small(F32, [rows, width]),
            _ => x + x.reshape([rows * 2, half])?.sum(&[1])?.broadcast_to([rows * 2, half])?.reshape([rows, width])?,
        };
        x = y.binary(BinaryOp::Rem, 5.0);
    }
    case.outputs.push(if case.rng.random_bool(0.5) { x.overwriting(0) } else { x.output() });
    Ok(())
}

pub fn checks(case: &mut Case) -> Result<()> {
    let (table, complex, count) = (case.small(F32, [50, 4]), case.small(C64, [50]), case.one_of(&[3, 3000]));
    let (indices, rows) = (case.drawn(I32, [count], 0..50), Indexing::default());
    for name in ["first", "second"] {
        let (values, limit) = (case.drawn(I32, [count], 0..100) + indices, case.one_of(&[80.0, 200.0, 200.0]));
        case.builder.check(values.less(limit), values, Code::InvalidArgument, format!("the {name} has {{}}"))?;
    }
    let (updates, others) = (case.small(F32, [count, 4]), case.small(C64, [count]));
    case.outputs.push(table.scatter(indices, updates, rows, Some(BinaryOp::Add))?.overwriting(0));
    case.outputs.push(complex.scatter(indices, others, rows, Some(BinaryOp::Add))?.overwriting(1));
    case.outputs.push((indices + 1.0).overwriting(2));
    Ok(())
}
