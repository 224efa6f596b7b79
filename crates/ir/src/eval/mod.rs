//! The plain definition of every primitive, for every dtype.
//!
//! It folds constants, runs whatever a back end has no tuned kernel for, and is the oracle of kernel tests.

mod arithmetic;
mod movement;
pub mod philox;
mod scalar;
mod sort;
mod strings;
mod window;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ringstep_tensor::{Bool, Complex64, DType, Element, Error, Result, Tensor, bail, dispatch};

pub use self::movement::copy_strided;
pub use self::scalar::{binary_f64, identity_f64, unary_f64};
use crate::{Check, Graph, Prim, Scan, Type};

/// A contiguous operand.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Operand<'a> {
    pub ty: &'a Type,
    pub bytes: &'a [u8],
}

impl<'a> Operand<'a> {
    fn values<T: Pod>(self) -> &'a [T] {
        cast_slice(self.bytes)
    }

    /// The element at `position` of int32 or int64 indices, if it is below `limit`.
    fn index(self, position: usize, limit: usize) -> Option<usize> {
        let index = match self.ty.dtype {
            DType::I32 => self.values::<i32>()[position].into(),
            _ => self.values::<i64>()[position],
        };
        usize::try_from(index).ok().filter(|&index| index < limit)
    }
}

/// Computes `prim` into `result`, which has type `ty`, without allocating.
///
/// A `Scatter` works in place: `result` holds its base, which is left out of `operands`.
pub fn evaluate_into(prim: &Prim, operands: &[Operand], ty: &Type, result: &mut [u8]) -> Result<()> {
    match (prim, operands) {
        _ if result.is_empty() => {}
        (Prim::Reshape(_) | Prim::Bitcast(_), [x]) => result.copy_from_slice(x.bytes),
        (Prim::Cast(dtype), [x]) => Tensor::cast_bytes(x.ty.dtype, x.bytes, *dtype, result)?,
        (Prim::RandomBits(_, offset), [key, counter]) => {
            philox::fill(key.values(), counter.values(), *offset, cast_slice_mut(result));
        }
        (Prim::Routine(routine), _) => {
            routine.run(&Vec::from_iter(operands.iter().map(|x| x.bytes)), 0..routine.work(ty)[0], result);
        }
        (Prim::Check(check), &[ok, shown]) => {
            if ok.bytes.contains(&0) {
                return Err(failure(check, shown, ok.bytes.iter().take_while(|&&holds| holds != 0).count()));
            }
            result.fill(1);
        }
        (Prim::Select | Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) | Prim::Pad(..), _)
        | (Prim::Concat(_) | Prim::Gather(_) | Prim::Scatter(_, None), _) => {
            movement::evaluate(prim, operands, ty, result)
        }
        _ => {
            let dtype = operands.last().map_or(ty.dtype, |last| last.ty.dtype);
            let run = match dtype {
                DType::Bool => arithmetic::evaluate::<Bool, i128>,
                DType::C64 => arithmetic::evaluate::<ringstep_tensor::Complex32, Complex64>,
                DType::C128 => arithmetic::evaluate::<Complex64, Complex64>,
                _ => dispatch!(float dtype, T => arithmetic::evaluate::<T, f64>,
                    else dispatch!(integer dtype, T => arithmetic::evaluate::<T, i128>,
                    else bail!(Internal, "{prim} cannot run on {dtype}"))),
            };
            run(prim, operands, ty, result)?;
        }
    }
    Ok(())
}

fn failure(check: &Check, shown: Operand, position: usize) -> Error {
    let element = dispatch!(plain shown.ty.dtype, T => shown.values::<T>()[position].to_string(), else String::new());
    match check.message.rsplit_once("{}") {
        Some((before, after)) => Error::new(check.code, format!("{before}{element}{after}")),
        None => Error::new(check.code, &check.message),
    }
}

/// Computes `prim` on tensors, strings included.
pub fn evaluate(prim: &Prim, operands: &[Tensor]) -> Result<Tensor> {
    let types: Vec<_> = operands.iter().map(Type::of).collect();
    let ty = prim.infer(&types.iter().collect::<Vec<_>>())?;
    let (mut result, skipped) = match prim {
        Prim::Const(tensor) => return Ok(tensor.clone()),
        Prim::Reshape(shape) => return operands[0].reshape(shape),
        _ if types.iter().any(|ty| ty.dtype == DType::String) => return strings::evaluate(prim, operands, &ty),
        Prim::Scatter(..) => (operands[0].clone(), 1),
        _ => (Tensor::zeros(ty.dtype, &ty.shape)?, 0),
    };
    let views: Vec<_> = types.iter().zip(operands).map(|(ty, tensor)| Operand { ty, bytes: tensor.bytes() }).collect();
    evaluate_into(prim, &views[skipped..], &ty, result.bytes_mut()?)?;
    Ok(result)
}

impl Graph {
    /// Runs a finished, unpartitioned graph one node at a time, and returns every output.
    pub fn evaluate(&self, params: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut values: Vec<Vec<Tensor>> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let operands =
                || node.operands.iter().map(|operand| values[operand.index()][0].clone()).collect::<Vec<_>>();
            values.push(match (&node.prim, node.operands.first().map(|&first| (first, &self[first].prim))) {
                (Prim::Param(index, _), _) => vec![params[*index].clone()],
                (Prim::Scan(scan), _) => run_loop(scan, &operands())?,
                (read, Some((first, Prim::Scan(scan)))) => {
                    Vec::from_iter(scan.output_of(read).map(|at| values[first.index()][at].clone()))
                }
                (prim, _) => vec![evaluate(prim, &operands())?],
            });
        }
        Ok(self.outputs.iter().map(|output| values[output.value.index()][0].clone()).collect())
    }
}

/// The final carries, and then the stacked values.
fn run_loop(scan: &Scan, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (mut params, mut stacks) = (operands.to_vec(), vec![Vec::new(); scan.body.outputs.len() - scan.carries]);
    for step in 0..scan.length {
        for param in scan.carries..scan.carries + scan.sequences {
            params[param] = operands[param].rows(step..step + 1)?.reshape(&scan.body.params[param].shape)?;
        }
        let outputs = scan.body.evaluate(&params)?;
        params[..scan.carries].clone_from_slice(&outputs[..scan.carries]);
        for (stack, value) in stacks.iter_mut().zip(&outputs[scan.carries..]) {
            stack.push(value.reshape([&[1], &value.shape()[..]].concat())?);
        }
    }
    params.into_iter().take(scan.carries).map(Ok).chain(stacks.iter().map(|stack| Tensor::concat_rows(stack))).collect()
}

fn elements<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    cast_slice_mut(bytes)
}
