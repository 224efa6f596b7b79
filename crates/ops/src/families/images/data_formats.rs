//! Translating axes, and lists with an entry for each, from one layout of images to another.

use ringstep_ir::BinaryOp;
use ringstep_tensor::{DType, Result, ensure};

use crate::Lowering;
use crate::families::common::{alike, sizes_tensor};
use crate::families::gather::{ROWS, picked};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    alike!(ops, "(x: T) -> (y: T) {T: type = int32, src_format: string = 'NHWC', dst_format: string = 'NCHW'}", {
        DataFormatDimMap => |cx| {
            let (axes, [from, to]) = (cx.input(0)?, formats(cx)?);
            let (moves, rank) = (places(&from, &to), from.len() as f64);
            let table = cx.builder().constant(sizes_tensor(&moves, axes.dtype())?);
            cx.output(table.gather(axes.binary(BinaryOp::FloorRem, rank).cast(DType::I32), ROWS)?)
        },
        DataFormatVecPermute => |cx| {
            let (x, [mut from, mut to]) = (cx.input(0)?, formats(cx)?);
            if x.size(0)? + 2 == from.len() {
                [&mut from, &mut to].into_iter().for_each(|format| format.retain(|&axis| !b"NC".contains(&axis)));
            }
            let fits = matches!(x.shape()[..], [count] | [count, 2] if count == from.len());
            ensure!(fits, "the shape {} does not fit the format {}", x.shape(), from.escape_ascii());
            cx.output(picked(x, &places(&to, &from))?)
        },
    });
}

/// Where each of these axes is in `format`.
fn places(axes: &[u8], format: &[u8]) -> Vec<usize> {
    axes.iter().filter_map(|axis| format.iter().position(|other| other == axis)).collect()
}

fn formats(cx: &Lowering) -> Result<[Vec<u8>; 2]> {
    let (from, to): (String, String) = (cx.attr("src_format")?, cx.attr("dst_format")?);
    let mut order = places(from.as_bytes(), to.as_bytes());
    order.sort_unstable();
    let fits = (4..=5).contains(&from.len()) && from.len() == to.len() && order.into_iter().eq(0..to.len());
    ensure!(fits, "the formats {from} and {to} must name the same 4 or 5 axes");
    Ok([from.into(), to.into()])
}
