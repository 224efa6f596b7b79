//! Uncompressed BMP. TensorFlow takes the stored samples as they are, ignoring palettes and masks, which no library does.

use ringstep_tensor::{Result, Tensor, bail};

use crate::channels::filled;
use crate::{Format, check_size};

/// The image as uint8 with the channels that it has: 1, 3 or 4.
pub fn decode(file: &[u8]) -> Result<Tensor> {
    let Some(header) = file.first_chunk::<34>() else { return Err(Format::Bmp.damaged("its header is cut short")) };
    let field = |at: usize| i32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    let (start, width, signed_height, bits, compression) =
        (field(10), field(18), field(22), field(26) >> 16, field(30));
    const BIT_FIELDS: i32 = 3;
    if !matches!((bits, compression), (8 | 24 | 32, 0) | (32, BIT_FIELDS)) {
        bail!(InvalidArgument, "only uncompressed BMP images of 8, 24 or 32 bits a pixel can be read");
    }
    let (height, width, channels) = (signed_height.unsigned_abs() as usize, width.max(0) as usize, bits as usize / 8);
    check_size(1, height, width)?;
    let stride = (width * channels).next_multiple_of(4);
    let stored = file.get(start as usize..).and_then(|rest| rest.get(..height * stride));
    let stored = stored.ok_or_else(|| Format::Bmp.damaged("its pixels are cut short"))?;
    filled(&[height, width, channels], |pixels| {
        for (index, row) in pixels.chunks_exact_mut(width * channels).enumerate() {
            let from_top = signed_height < 0;
            row.copy_from_slice(&stored[stride * if from_top { index } else { height - 1 - index }..][..row.len()]);
            if channels > 1 {
                row.chunks_exact_mut(channels).for_each(|pixel| pixel.swap(0, 2));
            }
        }
        Ok(())
    })
}
