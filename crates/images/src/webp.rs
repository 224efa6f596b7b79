//! WebP: lossy, lossless and animated.

use std::io::Cursor;

use image_webp::{DecodingError, WebPDecoder};
use ringstep_tensor::{Error, Result, Tensor};

use crate::channels::{convert, filled};
use crate::{Format, Frames, check_size};

fn damaged(cause: DecodingError) -> Error {
    Format::WebP.damaged(cause)
}

/// The frames as uint8 `[frames, height, width, channels]`. There are 4 channels with alpha or animation, or else 3.
pub fn decode(file: &[u8], frames: Frames) -> Result<Tensor> {
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    let (height, width, channels) = (height as usize, width as usize, 3 + usize::from(decoder.has_alpha()));
    if !decoder.is_animated() {
        check_size(1, height, width)?;
        return filled(&[1, height, width, channels], |pixels| decoder.read_image(pixels).map_err(damaged));
    }
    let count = if frames == Frames::All { decoder.num_frames() as usize } else { 1 };
    check_size(count, height, width)?;
    // libwebp clears the canvas to transparent black, whatever background the file suggests.
    decoder.set_background_color([0; 4]).map_err(damaged)?;
    let strip = filled(&[count * height, width, channels], |pixels| {
        let mut frames = pixels.chunks_exact_mut(height * width * channels);
        frames.try_for_each(|frame| decoder.read_frame(frame).map(drop).map_err(damaged))
    })?;
    convert(strip, 4)?.reshape([count, height, width, 4])
}
