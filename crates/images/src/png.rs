//! PNG, with the conversions of libpng.

use std::io::Cursor;

use png::{BitDepth, ColorType, Decoder, DecodingError, DeflateCompression, Encoder, Info, Transformations};
use ringstep_tensor::{DType, Element, Error, Result, Tensor, bail, ensure, error};

use crate::channels::{NEAREST, filled, luma, remap};
use crate::{Format, check_size, sizes};

fn damaged(cause: DecodingError) -> Error {
    Format::Png.damaged(cause)
}

/// The image as uint8 or uint16, with 1 to 4 channels or with 0 for as many as it has.
pub fn decode(file: &[u8], channels: usize, dtype: DType) -> Result<Tensor> {
    ensure!(channels <= 4, "a PNG image has up to 4 channels, not {channels}");
    let mut decoder = Decoder::new(Cursor::new(file));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let (height, width, colours, bits) =
        (header.height as usize, header.width as usize, header.color_type, header.bit_depth as usize);
    check_size(1, height, width)?;
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let stored = reader.output_color_type().0.samples();
    let rows = filled(&[reader.output_buffer_size().unwrap_or(usize::MAX)], |rows| {
        reader.next_frame(rows).map(drop).map_err(damaged)
    })?;
    let channels = match (channels, colours) {
        (0, ColorType::Indexed) => stored,
        (0, _) => colours.samples(),
        _ => channels,
    };
    let gamma = gamma(reader.info());
    let image = if bits == 16 {
        let samples = Tensor::filled_by(DType::U16, [height, width, stored].into(), |samples| {
            swap_bytes(rows.bytes(), samples);
            Ok(())
        })?;
        with_channels::<u16>(samples, channels, bits, gamma)?
    } else {
        with_channels::<u8>(rows.reshape([height, width, stored])?, channels, bits, gamma)?
    };
    match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => rescaled(&image, |sample: u8| u16::from_le_bytes([sample; 2])),
        (DType::U16, DType::U8) => rescaled(&image, |sample: u16| sample.to_be_bytes()[0]),
        (from, to) if from == to => Ok(image),
        _ => bail!(InvalidArgument, "a PNG image is uint8 or uint16, not {dtype}"),
    }
}

fn swap_bytes(source: &[u8], target: &mut [u8]) {
    for (target, &[high, low]) in target.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0) {
        *target = [low, high];
    }
}

/// The power that light was raised to, if the file says so and it is far enough from 1 for libpng to heed it.
fn gamma(info: &Info) -> Option<f64> {
    info.gamma()
        .map(|gamma| f64::from(gamma.into_scaled()) / 1e5)
        .filter(|&gamma| gamma > 0.0 && (gamma - 1.0).abs() > 0.05)
}

fn with_channels<T: Element>(image: Tensor, channels: usize, bits: usize, gamma: Option<f64>) -> Result<Tensor> {
    if image.shape()[2] == channels {
        return Ok(image);
    }
    // TensorFlow fills alpha with the file's largest sample, even if that has fewer than 8 bits.
    let opaque = ((1u32 << bits) - 1).cast();
    let Some(gamma) = gamma.filter(|_| channels < 3) else {
        let bias = if bits == 16 { NEAREST } else { 0 };
        return remap::<T>(&image, channels, opaque, |colour| luma(colour.map(T::cast), bias).cast());
    };
    let largest = (1u32 << bits.max(8)) - 1;
    let table = |power: f64| -> Vec<u32> {
        let scale = f64::from(largest);
        (0..=largest).map(|sample| (scale * (f64::from(sample) / scale).powf(power)).round() as u32).collect()
    };
    let (to_light, from_light) = (table(gamma.recip()), table(gamma));
    remap::<T>(&image, channels, opaque, |colour| match colour.map(T::cast::<u32>) {
        [red, green, blue] if red == green && red == blue => colour[0],
        colour => from_light[luma(colour.map(|sample| to_light[sample as usize]), NEAREST) as usize].cast(),
    })
}

fn rescaled<From: Element, To: Element>(image: &Tensor, rescale: impl Fn(From) -> To) -> Result<Tensor> {
    let mut result = Tensor::zeros(To::DTYPE, image.shape())?;
    result.values_mut()?.iter_mut().zip(image.values()?).for_each(|(target, &sample)| *target = rescale(sample));
    Ok(result)
}

/// The file of a uint8 or uint16 image with 1 to 4 channels. `level` is zlib's, from 0 to 9.
pub fn encode(image: &Tensor, level: u8) -> Result<Vec<u8>> {
    let [height, width, channels] = sizes(image)?;
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(match channels {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        4 => ColorType::Rgba,
        _ => bail!(InvalidArgument, "a PNG image has 1 to 4 channels, not {channels}"),
    });
    encoder.set_deflate_compression(match level {
        0 => DeflateCompression::NoCompression,
        _ => DeflateCompression::Level(level),
    });
    let rows = if image.dtype() == DType::U16 {
        encoder.set_depth(BitDepth::Sixteen);
        rescaled(image, u16::swap_bytes)?
    } else {
        image.clone()
    };
    let written = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(rows.bytes())?;
        writer.finish()
    });
    written.map_err(|cause| error!(InvalidArgument, "the image cannot be written as PNG: {cause}"))?;
    Ok(file)
}
