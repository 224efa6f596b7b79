//! GIF. As in TensorFlow, the canvas is the size of the largest frame, and each frame is drawn over the last.

use gif::{DecodeOptions, DecodingError};
use ringstep_tensor::{Error, Result, Tensor};

use crate::channels::filled;
use crate::{Format, Frames, check_size};

fn damaged(cause: DecodingError) -> Error {
    Format::Gif.damaged(cause)
}

/// The frames as uint8 `[frames, height, width, 3]`.
pub fn decode(file: &[u8], frames: Frames) -> Result<Tensor> {
    let [count, height, width] = measure(file)?;
    let count = if frames == Frames::All { count } else { count.min(1) };
    check_size(count, height, width)?;
    let mut decoder = DecodeOptions::new().read_info(file).map_err(damaged)?;
    let size = height * width * 3;
    filled(&[count, height, width, 3], |pixels| {
        let mut indices = Vec::new();
        for start in (0..count).map(|frame| frame * size) {
            pixels.copy_within(start.saturating_sub(size)..start, start);
            let Some(frame) = decoder.next_frame_info().map_err(damaged)? else { break };
            let [top, left, columns] = [frame.top, frame.left, frame.width].map(usize::from);
            let transparent = frame.transparent;
            indices.resize(decoder.buffer_size(), 0);
            decoder.read_into_buffer(&mut indices).map_err(damaged)?;
            let (palette, _) = decoder.palette().map_err(damaged)?.as_chunks::<3>();
            let canvas = pixels[start..start + size].as_chunks_mut::<3>().0.chunks_exact_mut(width).skip(top);
            for (row, indices) in canvas.zip(indices.chunks_exact(columns.max(1))) {
                let drawn = row.iter_mut().skip(left).zip(indices).filter(|(_, index)| Some(**index) != transparent);
                for (pixel, &index) in drawn {
                    let colour = palette.get(usize::from(index));
                    *pixel = *colour.ok_or_else(|| Format::Gif.damaged("a colour is outside the palette"))?;
                }
            }
        }
        Ok(())
    })
}

/// The number of frames, and their greatest height and width.
fn measure(file: &[u8]) -> Result<[usize; 3]> {
    let mut options = DecodeOptions::new();
    options.skip_frame_decoding(true);
    let mut decoder = options.read_info(file).map_err(damaged)?;
    let [mut count, mut height, mut width] = [0; 3];
    while let Some(frame) = decoder.next_frame_info().map_err(damaged)? {
        [count, height, width] = [count + 1, height.max(frame.height.into()), width.max(frame.width.into())];
    }
    Ok([count, height, width])
}
