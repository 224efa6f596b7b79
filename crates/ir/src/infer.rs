//! The type rule of each primitive. The builder and the verifier both go through it.

use ringstep_tensor::{DType, Result, Shape, bail, ensure};

use crate::{BinaryOp, CompareOp, ConvPass, Indexing, PoolPass, Prim, Span, Type, UnaryOp};

impl UnaryOp {
    fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Not => dtype == DType::Bool || dtype.is_integer(),
            Self::Neg => dtype.is_plain() && dtype != DType::Bool,
            Self::Conj => dtype.is_complex(),
            Self::Sign => is_real(dtype) || dtype.is_complex(),
            Self::Abs | Self::Relu | Self::Floor | Self::Ceil | Self::Round => is_real(dtype),
            Self::Erf | Self::Erfc => dtype.is_float(),
            _ => dtype.is_inexact(),
        }
    }
}

impl BinaryOp {
    fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Pow => is_real(dtype) || dtype.is_complex(),
            Self::Rem | Self::Max | Self::Min => is_real(dtype),
            Self::Atan2 => dtype.is_float(),
            Self::And | Self::Or | Self::Xor => dtype == DType::Bool || dtype.is_integer(),
            Self::FloorRem | Self::ShiftLeft | Self::ShiftRight => dtype.is_integer(),
        }
    }

    fn check_fold(self, dtype: DType) -> Result<()> {
        let folds = matches!(self, Self::Add | Self::Mul | Self::Max | Self::Min | Self::And | Self::Or);
        ensure!(folds && self.accepts(dtype), "cannot fold {dtype} with {self:?}");
        Ok(())
    }

    fn check_order(self, dtype: DType) -> Result<()> {
        ensure!(matches!(self, Self::Max | Self::Min) && is_ordered(dtype), "cannot order {dtype} by {self:?}");
        Ok(())
    }
}

fn is_real(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_integer()
}

fn is_ordered(dtype: DType) -> bool {
    is_real(dtype) || dtype == DType::Bool
}

fn same(x: &Type, y: &Type) -> Result<()> {
    ensure!(x == y, "the operands {x} and {y} do not match");
    Ok(())
}

fn expect(operand: &Type, dtype: DType, shape: &Shape) -> Result<()> {
    ensure!(operand.dtype == dtype && operand.shape == *shape, "expected {dtype}{shape} but got {operand}");
    Ok(())
}

fn check_axis(x: &Type, axis: usize) -> Result<()> {
    ensure!(axis < x.shape.rank(), "the shape {} has no axis {axis}", x.shape);
    Ok(())
}

fn expands(small: &Shape, large: &Shape) -> bool {
    small.rank() == large.rank() && small.iter().zip(large.iter()).all(|(&from, &to)| from == to || from == 1)
}

fn spanned(spans: &[Span], whole: &Shape) -> Result<Shape> {
    let inside = |(span, &size): (&Span, &usize)| {
        let last = span.start as i128 + (span.len as i128 - 1) * span.step as i128;
        span.len == 0 || (span.step != 0 && span.start < size && (0..size as i128).contains(&last))
    };
    ensure!(spans.len() == whole.rank() && spans.iter().zip(whole.iter()).all(inside), "a slice is outside {whole}");
    Ok(spans.iter().map(|span| span.len).collect())
}

impl Indexing {
    /// The shape of the rows that `indices` pick from `table`.
    pub fn rows(self, table: &Type, indices: &Type) -> Result<Shape> {
        let Self { axis, batch } = self;
        check_axis(table, axis)?;
        ensure!(matches!(indices.dtype, DType::I32 | DType::I64), "indices must be int32 or int64, not {indices}");
        let paired = batch <= axis && indices.shape.get(..batch) == Some(&table.shape[..batch]);
        ensure!(paired, "the first {batch} axes of {} and of the indices {} differ", table.shape, indices.shape);
        Ok([&table.shape[..axis], &indices.shape[batch..], &table.shape[axis + 1..]].concat().into())
    }
}

fn bitcast(x: &Type, dtype: DType) -> Result<Type> {
    let (from, to, mut shape) = (x.dtype.size(), dtype.size(), x.shape.clone());
    ensure!(from > 0 && to > 0, "cannot bitcast {x} to {dtype}");
    if from > to {
        shape.0.push(from / to);
    } else if from < to {
        ensure!(shape.0.pop() == Some(to / from), "a bitcast of {x} to {dtype} needs a last axis of {}", to / from);
    }
    Ok(Type { dtype, shape })
}

fn concat(parts: &[&Type], axis: usize) -> Result<Type> {
    let first = parts[0];
    let mut total = 0usize;
    for part in parts {
        check_axis(part, axis)?;
        let agree = part.dtype == first.dtype && part.shape.with(axis, 0) == first.shape.with(axis, 0);
        ensure!(agree, "cannot join {first} and {part} along axis {axis}");
        total = total.saturating_add(part.shape[axis]);
    }
    Ok(Type::new(first.dtype, first.shape.with(axis, total)))
}

fn dot(lhs: &Type, rhs: &Type) -> Result<Type> {
    let rank = lhs.shape.rank();
    let fits = rank >= 2
        && rhs.shape.rank() == rank
        && lhs.shape[..rank - 2] == rhs.shape[..rank - 2]
        && lhs.shape[rank - 1] == rhs.shape[rank - 2];
    ensure!(fits && lhs.dtype == rhs.dtype && BinaryOp::Mul.accepts(lhs.dtype), "cannot multiply {lhs} by {rhs}");
    Ok(Type::new(lhs.dtype, lhs.shape.with(rank - 1, rhs.shape[rank - 1])))
}

/// The type of a windowed primitive, given the shapes that it expects and the one that it computes.
fn windowed(operands: &[&Type], expected: &[&Shape], result: &Shape) -> Result<Type> {
    let dtype = operands[0].dtype;
    ensure!(operands.len() == expected.len() && is_real(dtype), "a window cannot slide over {}", operands[0]);
    operands.iter().zip(expected).try_for_each(|(operand, shape)| expect(operand, dtype, shape))?;
    Ok(Type::new(dtype, result))
}

impl Prim {
    /// The type of the result for operands of these types, or why they do not fit.
    pub fn infer(&self, operands: &[&Type]) -> Result<Type> {
        let ty = self.infer_unchecked(operands)?;
        ty.shape.check()?;
        Ok(ty)
    }

    fn infer_unchecked(&self, operands: &[&Type]) -> Result<Type> {
        let unit = || Type::new(DType::Bool, []);
        Ok(match (self, operands) {
            (Self::Param(_, ty) | Self::Bound(_, ty), []) => ty.clone(),
            (Self::Peer(_, ty) | Self::Wait(ty) | Self::Final(_, ty) | Self::Stack(_, ty), [_]) => ty.clone(),
            (Self::Scan(scan), _) => {
                let next = scan.body.outputs.iter().take(scan.carries).map(|output| &output.ty);
                let fits = scan.operand_types().eq(operands.iter().map(|&ty| ty.clone()))
                    && next.eq(scan.body.params.iter().take(scan.carries));
                ensure!(fits, "a loop's operands and results do not match its body");
                unit()
            }
            (Self::Const(tensor), []) => Type::of(tensor),
            (&Self::Iota(dtype, len), []) if is_real(dtype) => Type::new(dtype, [len]),
            (Self::RandomBits(shape, _), [key, counter]) => {
                expect(key, DType::U32, &[2].into())?;
                expect(counter, DType::U32, &[4].into())?;
                Type::new(DType::U32, shape)
            }
            (Self::Unary(op), &[x]) => {
                ensure!(op.accepts(x.dtype), "{op:?} is not defined for {}", x.dtype);
                x.clone()
            }
            (Self::Binary(op), &[x, y]) => {
                same(x, y)?;
                ensure!(op.accepts(x.dtype), "{op:?} is not defined for {}", x.dtype);
                x.clone()
            }
            (Self::Compare(op), [x, y]) => {
                same(x, y)?;
                let equality = matches!(op, CompareOp::Equal | CompareOp::NotEqual);
                ensure!(equality || is_ordered(x.dtype), "{op:?} is not defined for {}", x.dtype);
                Type::new(DType::Bool, &x.shape)
            }
            (Self::Select, &[condition, x, y]) => {
                same(x, y)?;
                expect(condition, DType::Bool, &x.shape)?;
                x.clone()
            }
            (&Self::Cast(dtype), [x]) => {
                ensure!(x.dtype == dtype || (x.dtype.is_plain() && dtype.is_plain()), "cannot cast {x} to {dtype}");
                Type::new(dtype, &x.shape)
            }
            (&Self::Bitcast(dtype), [x]) => bitcast(x, dtype)?,
            (Self::Reshape(shape), [x]) => {
                shape.check()?;
                ensure!(shape.count() == x.count(), "cannot reshape {} to {shape}", x.shape);
                Type::new(x.dtype, shape)
            }
            (Self::Transpose(order), [x]) => {
                let rank = x.shape.rank();
                let permutes = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
                ensure!(permutes, "{order:?} is not a permutation of the axes of {}", x.shape);
                Type::new(x.dtype, order.iter().map(|&axis| x.shape[axis]).collect::<Shape>())
            }
            (Self::Broadcast(shape), [x]) => {
                ensure!(expands(&x.shape, shape), "cannot broadcast {} to {shape}", x.shape);
                Type::new(x.dtype, shape)
            }
            (Self::Slice(spans), [x]) => Type::new(x.dtype, spanned(spans, &x.shape)?),
            (Self::Pad(spans, shape), [x, fill]) => {
                expect(x, fill.dtype, &spanned(spans, shape)?)?;
                expect(fill, x.dtype, &Shape::scalar())?;
                Type::new(x.dtype, shape)
            }
            (&Self::Concat(axis), [_, ..]) => concat(operands, axis)?,
            (Self::Gather(indexing), [table, indices]) => Type::new(table.dtype, indexing.rows(table, indices)?),
            (Self::Scatter(indexing, op), &[base, indices, updates]) => {
                expect(updates, base.dtype, &indexing.rows(base, indices)?)?;
                op.map_or(Ok(()), |op| op.check_fold(base.dtype))?;
                base.clone()
            }
            (Self::Reduce(op, shape), [x]) => {
                op.check_fold(x.dtype)?;
                ensure!(expands(shape, &x.shape), "cannot reduce {} to {shape}", x.shape);
                Type::new(x.dtype, shape)
            }
            (&Self::ArgReduce(op, axis), [x]) => {
                op.check_order(x.dtype)?;
                check_axis(x, axis)?;
                ensure!(x.shape[axis] > 0, "axis {axis} of {} is empty", x.shape);
                Type::new(DType::I64, x.shape.with(axis, 1))
            }
            (&Self::Cumulative(op, axis), &[x]) => {
                op.check_fold(x.dtype)?;
                check_axis(x, axis)?;
                x.clone()
            }
            (&Self::ArgSort(op, kept), [x]) => {
                op.check_order(x.dtype)?;
                check_axis(x, 0)?;
                let last = x.shape.rank() - 1;
                ensure!(kept <= x.shape[last], "cannot take the top {kept} from the shape {}", x.shape);
                Type::new(DType::I64, x.shape.with(last, kept))
            }
            (Self::Dot, [lhs, rhs]) => dot(lhs, rhs)?,
            (Self::Conv(conv), [_, _]) => {
                let [input, filter, output] = &conv.shapes()?;
                match conv.pass {
                    ConvPass::Forward => windowed(operands, &[input, filter], output)?,
                    ConvPass::InputGrad => windowed(operands, &[output, filter], input)?,
                    ConvPass::FilterGrad => windowed(operands, &[input, output], filter)?,
                }
            }
            (Self::Pool(pool), [_, ..]) => {
                let (input, output) = (&pool.input, &pool.output()?);
                match pool.pass {
                    PoolPass::Max | PoolPass::Sum => windowed(operands, &[input], output)?,
                    PoolPass::MaxGrad => windowed(operands, &[input, output], input)?,
                    PoolPass::SumGrad => windowed(operands, &[output], input)?,
                    PoolPass::MaxPick => windowed(operands, &[input, input], output)?,
                }
            }
            (Self::Routine(routine), [_, ..]) => routine.infer(operands)?,
            (Self::Check(_), [ok, shown]) => {
                expect(ok, DType::Bool, &shown.shape)?;
                ensure!(shown.dtype.is_plain(), "a check cannot show {shown}");
                unit()
            }
            (Self::Marker(_), &[x]) | (Self::Result(_), &[_, x]) => x.clone(),
            (Self::Override(gradient, results), _) => {
                let fits = gradient.params.iter().eq(operands.iter().copied())
                    && operands.get(*results..).is_some_and(|inputs| {
                        gradient.outputs.len() <= inputs.len()
                            && gradient.outputs.iter().zip(inputs).all(|(output, input)| output.ty == **input)
                    });
                ensure!(fits, "the custom gradient's types do not match those of its function");
                unit()
            }
            (Self::Share(_) | Self::Start(..), [_]) => unit(),
            _ => bail!(InvalidArgument, "{self} does not take these {} operands", operands.len()),
        })
    }
}
