//! Image files as tensors of `[height, width, channels]`, with the pixels that TensorFlow's decoders give.
//!
//! [`decode`] reads any format. The modules give each format's own options, and its frames if it has several.

pub mod bmp;
mod channels;
pub mod gif;
pub mod jpeg;
pub mod png;
pub mod webp;

use std::fmt::{self, Display};

pub use channels::convert;
use ringstep_tensor::{DType, Error, Result, Tensor, bail, ensure, error};

/// The most pixels that an image may have, over all of its frames. Headers are checked before anything is decoded.
pub const MAX_PIXELS: usize = 1 << 28;

/// A kind of image file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Jpeg,
    Png,
    Gif,
    Bmp,
    WebP,
}

impl Format {
    /// The format that a file's first bytes announce.
    pub fn of(file: &[u8]) -> Result<Self> {
        Ok(match file {
            [0xff, 0xd8, 0xff, ..] => Self::Jpeg,
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Self::Png,
            [b'G', b'I', b'F', b'8', ..] => Self::Gif,
            [b'B', b'M', ..] => Self::Bmp,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::WebP,
            [0xff, 0x0a, ..] | [0, 0, 0, 0x0c, b'J', b'X', b'L', ..] => {
                bail!(Unimplemented, "JPEG XL images are not supported; convert them to PNG or JPEG")
            }
            [] => bail!(InvalidArgument, "the image is empty"),
            _ => bail!(InvalidArgument, "this is not a JPEG, PNG, GIF, BMP or WebP image"),
        })
    }

    fn damaged(self, cause: impl Display) -> Error {
        error!(InvalidArgument, "the {self} image cannot be read: {cause}")
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::Gif => "GIF",
            Self::Bmp => "BMP",
            Self::WebP => "WebP",
        })
    }
}

/// Which frames of an animation to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Frames {
    First,
    All,
}

/// The first frame of an image of any format, as uint8 `[height, width, channels]`.
///
/// `channels` is 1 for gray, 3 for RGB, 4 for RGBA, or 0 for as many as the file has. The pixels are those of
/// `tf.io.decode_image`, and combinations that it refuses, such as a GIF in gray, are converted.
pub fn decode(file: &[u8], channels: usize) -> Result<Tensor> {
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "an image has 1, 3 or 4 channels, not {channels}");
    let image = match Format::of(file)? {
        Format::Jpeg => jpeg::decode(file, channels.min(3), &jpeg::Decoding::default())?,
        Format::Png => png::decode(file, channels, DType::U8)?,
        Format::Gif => gif::decode(file, Frames::First)?,
        Format::Bmp => bmp::decode(file)?,
        Format::WebP => webp::decode(file, Frames::First)?,
    };
    channels::convert(image.reshape(&image.shape()[image.shape().rank() - 3..])?, channels)
}

/// Refuses an image with no pixels, or with more than [`MAX_PIXELS`].
fn check_size(frames: usize, height: usize, width: usize) -> Result<()> {
    let pixels = frames.saturating_mul(height).saturating_mul(width);
    ensure!(pixels > 0, "the image has no pixels");
    if pixels > MAX_PIXELS {
        let frames = if frames > 1 { format!("{frames} frames of ") } else { String::new() };
        bail!(ResourceExhausted, "an image of {frames}{width} by {height} is beyond the limit of {MAX_PIXELS} pixels");
    }
    Ok(())
}

/// The height, width and channels of an image that is to be encoded.
fn sizes(image: &Tensor) -> Result<[usize; 3]> {
    let &[height, width, channels] = &image.shape()[..] else {
        bail!(InvalidArgument, "an image has the shape [height, width, channels], not {}", image.shape())
    };
    check_size(1, height, width)?;
    Ok([height, width, channels])
}
