//! The forward pass of a float64 convolution, as products with a few windows at a time written out.

use bytemuck::cast_slice;
use ringstep_ir::eval::Operand;
use ringstep_ir::{Conv, ConvPass, Type, Window};
use ringstep_numerics::{Scalar, direct};
use ringstep_tensor::{DType, Dims};
use ringstep_threads::Team;

use crate::batched::share;

/// The elements of the windows of one product. It does not depend on the threads, so that the bits stay the same.
const STRIP_ELEMENTS: usize = 1 << 15;

pub(super) fn of_float64(
    conv: &Conv,
    images: Operand,
    filter: Operand,
    ty: &Type,
    result: &mut [u8],
    team: &mut Team,
) -> bool {
    if (conv.pass, conv.groups, ty.dtype) != (ConvPass::Forward, 1, DType::F64) || filter.bytes.is_empty() {
        return false;
    }
    let (features, images) = (conv.features, cast_slice(images.bytes));
    let (windows, depth) = (ty.count() / features, filter.ty.count() / features);
    let image_len = conv.input[1..].iter().product::<usize>();
    let height = (STRIP_ELEMENTS / depth).clamp(1, windows);
    let start = |strip: usize| windows.min(strip * height) * features * size_of::<f64>();
    share(team, [windows.div_ceil(height), height * depth * features], start, result, &|strips, result| {
        let (mut patches, mut corner) = (vec![0.0; height * depth], Dims::from(&ty.shape[..ty.shape.rank() - 1]));
        for (strip, sums) in strips.zip(result.chunks_mut(start(1))) {
            let own = strip * height..windows.min((strip + 1) * height);
            for (mut rest, patch) in own.clone().zip(patches.chunks_exact_mut(depth)) {
                for (axis, at) in corner.iter_mut().enumerate().rev() {
                    (*at, rest) = (rest % ty.shape[axis], rest / ty.shape[axis]);
                }
                let image = &images[corner[0] * image_len..][..image_len];
                write_window(&conv.window, 0, [&conv.input[1..], &corner[1..]], image, patch);
            }
            direct::multiply(Scalar::F64, [own.len(), depth, features], cast_slice(&patches), filter.bytes, sums);
        }
    });
    true
}

/// Fills `patch` with what the window at these output coordinates reads of `image`, from `axis` inwards.
fn write_window(window: &Window, axis: usize, [sizes, output]: [&[usize]; 2], image: &[f64], patch: &mut [f64]) {
    if axis == output.len() {
        return patch.copy_from_slice(image);
    }
    let (width, step) = (patch.len() / window.size[axis], image.len() / sizes[axis].max(1));
    let first = (output[axis] * window.strides[axis]).wrapping_sub(window.padding[axis][0]);
    let is_one_run = axis + 1 == output.len() && window.dilations[axis] == 1;
    if is_one_run && first < sizes[axis] && first + window.size[axis] <= sizes[axis] {
        return patch.copy_from_slice(&image[first * step..][..patch.len()]);
    }
    for tap in 0..window.size[axis] {
        let (at, part) = (first.wrapping_add(tap * window.dilations[axis]), &mut patch[tap * width..][..width]);
        if at < sizes[axis] {
            write_window(window, axis + 1, [sizes, output], &image[at * step..][..step], part);
        } else {
            part.fill(0.0);
        }
    }
}
