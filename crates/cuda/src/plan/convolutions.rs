//! Convolutions in cuDNN's terms.
//!
//! It takes channels-last images as they are, but wants filters with the features first, the same padding on both
//! sides, and at least two spatial axes. What differs is copied before and after the call.

use ringstep_ir::{Conv, ConvPass, Layout, Span};
use ringstep_tensor::{DType, Result, Shape};

use super::Call;
use super::steps::Planner;
use crate::Precision;
use crate::code::pass::Pass;
use crate::code::positions;
use crate::view::View;

/// With one channel in each group and up to this many taps, a sum is too short for cuDNN's tiles.
const MAX_OWN_TAPS: usize = 64;
/// What its vector loads need of an address.
const ALIGNED: usize = 16;

/// Sizes are in cuDNN's order, with the channels second, although they lie last in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    pub pass: ConvPass,
    pub dtype: DType,
    pub may_use_tf32: bool,
    /// Of the input, the filter and the output.
    pub sizes: [Vec<i32>; 3],
    pub padding: Vec<i32>,
    pub strides: Vec<i32>,
    pub dilations: Vec<i32>,
    pub groups: i32,
}

/// One number for each spatial axis, with `neutral` for a first one of size 1 if there is only one.
fn spatial(values: &[usize], neutral: i32) -> Vec<i32> {
    (values.len() == 1).then_some(neutral).into_iter().chain(values.iter().map(|&value| value as i32)).collect()
}

fn channels_second(shape: &Shape) -> Vec<i32> {
    let last = shape.rank() - 1;
    [vec![shape[0] as i32, shape[last] as i32], spatial(&shape[1..last], 1)].concat()
}

impl Planner<'_, '_> {
    /// Leaves a convolution of two contiguous operands to cuDNN, or returns false.
    pub(super) fn convolution(&mut self, conv: &Conv, [first, second, result]: [&View; 3]) -> Result<bool> {
        let ([input, filter, output], window) = (conv.shapes()?, &conv.window);
        let rank = window.size.len();
        let (mut padded, mut inside, mut padding) = (input.clone(), Span::whole(&input), Vec::new());
        for (axis, &[before, after]) in window.padding.iter().enumerate() {
            let both = before.min(after);
            padded[axis + 1] += before + after - 2 * both;
            inside[axis + 1].start = before - both;
            padding.push(both);
        }
        let is_short = filter[rank] == 1 && window.size.iter().product::<usize>() <= MAX_OWN_TAPS;
        let is_huge = [&padded, &filter, &output].iter().any(|shape| shape.count() > i32::MAX as usize);
        if !result.dtype.is_float() || is_short || is_huge {
            return Ok(false);
        }

        // The filter with its features first.
        let mut turned = Layout::contiguous(&filter);
        turned.axes.rotate_right(1);
        let turned_shape: Shape = turned.axes.iter().map(|axis| axis.0).collect();
        let is_lowered = result.dtype == DType::F32 && self.precision == Precision::Bfloat16;
        let dtype = if is_lowered { DType::BF16 } else { result.dtype };
        let call = Call::Convolution(Convolution {
            pass: conv.pass,
            dtype,
            may_use_tf32: self.precision == Precision::Tf32,
            sizes: [&padded, &turned_shape, &output].map(channels_second),
            padding: spatial(&padding, 0),
            strides: spatial(&window.strides, 1),
            dilations: spatial(&window.dilations, 1),
            groups: conv.groups as i32,
        });

        let suits = |view: &View, shape: &Shape| {
            view.dtype == dtype
                && view.count() == shape.count()
                && view.layout.is_contiguous()
                && view.place.alignment() >= ALIGNED
        };
        let room = |planner: &mut Self, view: &View, shape: &Shape| match suits(view, shape) {
            true => view.clone(),
            false => planner.scratch(dtype, shape),
        };
        let staged = |planner: &mut Self, view: &View, shape: &Shape| {
            let room = room(planner, view, shape);
            if view.count() != shape.count() {
                planner.pass(Pass::filling(room.clone(), positions::amid_zeros(view, &inside, shape)));
            } else if room != *view {
                planner.pass(Pass::copying(view.clone(), room.clone()));
            }
            room
        };
        let turn = |view: &View| view.with(turned.clone());
        let (operands, (target, shape)) = match conv.pass {
            ConvPass::Forward => ([(first.clone(), &padded), (turn(second), &turned_shape)], (result.clone(), &output)),
            ConvPass::InputGrad => {
                ([(first.clone(), &output), (turn(second), &turned_shape)], (result.clone(), &padded))
            }
            ConvPass::FilterGrad => {
                ([(first.clone(), &padded), (second.clone(), &output)], (turn(result), &turned_shape))
            }
        };
        let stage = |planner: &mut Self| {
            let [first, second] = operands.map(|(view, shape)| staged(planner, &view, shape));
            [first, second, room(planner, &target, shape)]
        };
        let Some(written) = self.call(call, stage)? else { return Ok(false) };
        if written != target {
            let is_padded = written.count() != target.count();
            let wanted = if is_padded { written.with(written.layout.slice(&inside)) } else { written };
            self.pass(Pass::copying(wanted, target));
        }
        Ok(true)
    }
}
