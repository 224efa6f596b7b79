//! Padding, and the ops that move blocks of an image into its channels or its batch.

use ringstep_ir::{Expr, Span, Type};
use ringstep_tensor::{Dims, Result, Shape, ensure};

use super::common::{alike, expect_rank, natural, pull_back};
use super::window::Format;
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op("Pad(input: T, paddings: Tpaddings) -> (output: T) {T: type, Tpaddings: type = int32}", pad);
    ops.op(
        "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> (output: T) {T: type, Tpaddings: type = int32}",
        pad,
    );
    alike!(ops, "(input: T, paddings: Tpaddings) -> (output: T) {T: type, Tpaddings: type = int32, mode: string}", {
        MirrorPad => mirror_pad,
        MirrorPadGrad => mirror_pad_gradient,
    });
    alike!(ops, "(input: T) -> (output: T) {T: type, block_size: int, data_format: string = 'NHWC'}", {
        DepthToSpace => depth_to_space,
        SpaceToDepth => space_to_depth,
    });
    ops.op(
        "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> (output: T) {T: type, \
         Tblock_shape: type = int32, Tpaddings: type = int32}",
        space_to_batch,
    );
    ops.op(
        "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> (output: T) {T: type, \
         Tblock_shape: type = int32, Tcrops: type = int32}",
        batch_to_space,
    );
    ops.op(
        "SpaceToBatch(input: T, paddings: Tpaddings) -> (output: T) {T: type, Tpaddings: type = int32, \
         block_size: int}",
        space_to_batch,
    );
    ops.op(
        "BatchToSpace(input: T, crops: Tidx) -> (output: T) {T: type, block_size: int, Tidx: type = int32}",
        batch_to_space,
    );
}

/// An input that gives an amount before and after each of so many axes.
pub(super) fn margins(cx: &mut Lowering, index: usize, axes: usize) -> Result<Vec<[usize; 2]>> {
    let shape = cx.input(index)?.shape();
    ensure!(shape[..] == [axes, 2], "input {index} must have the shape [{axes}, 2], not {shape}");
    cx.ints(index)?.chunks(2).map(|pair| Ok([natural(pair[0], "a margin")?, natural(pair[1], "a margin")?])).collect()
}

/// Adds margins to the axes from `first` on.
fn with_margins<'b>(x: Expr<'b>, first: usize, margins: &[[usize; 2]], fill: Expr<'b>) -> Result<Expr<'b>> {
    let (mut shape, mut spans) = (x.shape(), Span::whole(&x.shape()));
    for (axis, &[before, after]) in (first..).zip(margins) {
        spans[axis].start = before;
        shape[axis] = shape[axis].saturating_add(before).saturating_add(after);
    }
    x.pad(spans, shape, fill)
}

/// What is left of a shape without margins on the axes from `first` on.
fn within_margins(shape: &Shape, first: usize, margins: &[[usize; 2]]) -> Result<Vec<Span>> {
    let mut spans = Span::whole(shape);
    for (axis, &[before, after]) in (first..).zip(margins) {
        ensure!(before + after <= shape[axis], "margins of {before} and {after} exceed axis {axis} of {shape}");
        spans[axis] = (before..shape[axis] - after).into();
    }
    Ok(spans)
}

pub(super) fn zero(like: Expr<'_>) -> Result<Expr<'_>> {
    like.builder().zeros(&Type::new(like.dtype(), []))
}

fn pad(cx: &mut Lowering) -> Result<()> {
    let x = cx.input(0)?;
    let (margins, fill) = (margins(cx, 1, x.rank())?, if cx.input_count() > 2 { cx.input(2)? } else { zero(x)? });
    cx.output(with_margins(x, 0, &margins, fill)?)
}

pub(super) fn mirrored<'b>(cx: &Lowering, mut x: Expr<'b>, margins: &[[usize; 2]]) -> Result<Expr<'b>> {
    let edge = cx.choice("mode", &[("REFLECT", 1), ("SYMMETRIC", 0)])?;
    for (axis, &[before, after]) in margins.iter().enumerate().filter(|(_, margin)| **margin != [0, 0]) {
        let size = x.size(axis)?;
        ensure!(before.max(after) + edge <= size, "an axis of {size} cannot mirror margins of {before} and {after}");
        let reflection = |start: usize, len: usize| x.slice_axis(axis, start..start + len)?.reverse(axis);
        x = Expr::concat(&[reflection(edge, before)?, x, reflection(size - edge - after, after)?], axis)?;
    }
    Ok(x)
}

fn mirror_pad(cx: &mut Lowering) -> Result<()> {
    let x = cx.input(0)?;
    let margins = margins(cx, 1, x.rank())?;
    cx.output(mirrored(cx, x, &margins)?)
}

fn mirror_pad_gradient(cx: &mut Lowering) -> Result<()> {
    let dy = cx.input(0)?;
    let margins = margins(cx, 1, dy.rank())?;
    let shape = within_margins(&dy.shape(), 0, &margins)?.iter().map(|span| span.len).collect();
    cx.output(pull_back(dy, shape, |x| mirrored(cx, x, &margins))?)
}

/// The format, the channels-last images with their sizes, and the side of a block.
fn image_blocks<'b>(cx: &mut Lowering<'_, 'b>) -> Result<(Format, Expr<'b>, [usize; 4], usize)> {
    let (format, side) = (Format::new(cx, 2)?, cx.attr::<usize>("block_size")?);
    ensure!((2..1 << 16).contains(&side), "block_size cannot be {side}");
    let images = format.input(cx, 0)?;
    let shape = images.shape();
    Ok((format, images, std::array::from_fn(|axis| shape[axis]), side))
}

fn depth_to_space(cx: &mut Lowering) -> Result<()> {
    let (format, images, [batch, height, width, channels], side) = image_blocks(cx)?;
    ensure!(channels.is_multiple_of(side * side), "{channels} channels do not divide into blocks of side {side}");
    let depth = channels / (side * side);
    let blocks = images.reshape([batch, height, width, side, side, depth])?.move_axis(3, 2)?;
    format.output(cx, blocks.reshape([batch, height * side, width * side, depth])?)
}

fn space_to_depth(cx: &mut Lowering) -> Result<()> {
    let (format, images, [batch, height, width, channels], side) = image_blocks(cx)?;
    let divides = height.is_multiple_of(side) && width.is_multiple_of(side);
    ensure!(divides, "an image of {height} by {width} does not divide into blocks of side {side}");
    let blocks = images.reshape([batch, height / side, side, width / side, side, channels])?.move_axis(2, 3)?;
    format.output(cx, blocks.reshape([batch, height / side, width / side, (side * side).saturating_mul(channels)])?)
}

/// The size of a block along each axis after the batch, and those axes' margins.
fn batch_blocks(cx: &mut Lowering, x: Expr) -> Result<(Shape, Vec<[usize; 2]>)> {
    let block = if cx.input_count() == 2 {
        let side = image_blocks(cx)?.3;
        [side, side].into()
    } else {
        expect_rank(cx.input(1)?, 1, "block_shape")?;
        cx.shape_input(1)?
    };
    ensure!(block.count() > 0 && block.rank() < x.rank(), "blocks of {block} do not fit the shape {}", x.shape());
    let margins = margins(cx, cx.input_count() - 1, block.rank())?;
    Ok((block, margins))
}

fn space_to_batch(cx: &mut Lowering) -> Result<()> {
    let x = cx.input(0)?;
    let (block, margins) = batch_blocks(cx, x)?;
    let (mut x, count) = (with_margins(x, 1, &margins, zero(x)?)?, block.rank());
    let mut result = x.shape().with(0, x.size(0)?.saturating_mul(block.count()));
    // Each position within a block moves to the front, the last axis's first.
    for (moved, axis) in (1..=count).rev().enumerate() {
        let (size, side) = (result[axis], block[axis - 1]);
        ensure!(size.is_multiple_of(side), "a padded axis of {size} does not divide into blocks of {side}");
        result[axis] = size / side;
        let mut shape = x.shape().with(axis + moved, side);
        shape.0.insert(axis + moved, size / side);
        x = x.reshape(shape)?.move_axis(axis + moved + 1, 0)?;
    }
    cx.output(x.reshape(result)?)
}

fn batch_to_space(cx: &mut Lowering) -> Result<()> {
    let x = cx.input(0)?;
    let (block, margins) = batch_blocks(cx, x)?;
    let (shape, count) = (x.shape(), block.rank());
    ensure!(shape[0].is_multiple_of(block.count()), "a batch of {} does not divide into blocks of {block}", shape[0]);
    let mut result = shape.with(0, shape[0] / block.count());
    let split = x.reshape([&block[..], &result[..]].concat())?;
    let pairs = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let order: Dims = [count].into_iter().chain(pairs).chain(2 * count + 1..split.rank()).collect();
    result[1..].iter_mut().zip(block.iter()).for_each(|(size, side)| *size *= side);
    cx.output(split.transpose(&order)?.reshape(&result)?.slice(within_margins(&result, 1, &margins)?)?)
}
