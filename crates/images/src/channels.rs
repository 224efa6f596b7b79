//! Conversions between gray and colour, with and without alpha.

use ringstep_tensor::{DType, Element, Result, Tensor};

/// The weights of red, green and blue in gray, out of 2¹⁵: ITU-R 601's, as libpng rounds them.
const LUMA: [u32; 3] = [9797, 19234, 3737];

/// The gray of a colour. `bias` is 0 to round down, or [`NEAREST`].
pub(crate) fn luma([red, green, blue]: [u32; 3], bias: u32) -> u32 {
    (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue + bias) >> 15
}

pub(crate) const NEAREST: u32 = 1 << 14;

/// A uint8 image of `[height, width, channels]` with this many channels instead; 0 leaves it as it is.
pub fn convert(image: Tensor, channels: usize) -> Result<Tensor> {
    if channels == 0 || channels == image.shape()[2] {
        return Ok(image);
    }
    remap(&image, channels, u8::MAX, |colour| luma(colour.map(u32::from), NEAREST) as u8)
}

/// An image with this many channels, where a missing alpha is `opaque` and `gray` turns a colour gray.
pub(crate) fn remap<T: Element>(image: &Tensor, to: usize, opaque: T, gray: impl Fn([T; 3]) -> T) -> Result<Tensor> {
    let from = image.shape()[2];
    let mut result = Tensor::zeros(T::DTYPE, image.shape().with(2, to))?;
    for (target, source) in result.values_mut::<T>()?.chunks_exact_mut(to).zip(image.values::<T>()?.chunks_exact(from))
    {
        match (from >= 3, to >= 3) {
            (true, true) => target[..3].copy_from_slice(&source[..3]),
            (true, false) => target[0] = gray([source[0], source[1], source[2]]),
            (false, true) => target[..3].fill(source[0]),
            (false, false) => target[0] = source[0],
        }
        if to.is_multiple_of(2) {
            target[to - 1] = if from.is_multiple_of(2) { source[from - 1] } else { opaque };
        }
    }
    Ok(result)
}

/// A uint8 image of this shape, whose samples `fill` writes.
pub(crate) fn filled(shape: &[usize], fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Tensor> {
    Tensor::filled_by(DType::U8, shape.into(), fill)
}
