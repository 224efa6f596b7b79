//! JPEG, with the arithmetic of libjpeg-turbo.

mod baseline;
mod entropy;
mod transform;

use libjpeg_turbo_rs::{
    DctMethod, Decoder, Encoder, JpegError, MarkerSaveConfig, PixelFormat, ScalingFactor, Subsampling,
};
use ringstep_tensor::{Error, Result, Tensor, bail, ensure, error};

use crate::channels::filled;
use crate::{Format, check_size, sizes};

/// Each scan of a progressive file is a pass over the whole image. Encoders write about ten.
const MAX_SCANS: u32 = 500;
const ADOBE_MARKER: u8 = 0xee;

/// How to decode. The default is TensorFlow's.
#[derive(Clone, Debug)]
pub struct Decoding {
    /// Shrinks each side by 1, 2, 4 or 8.
    pub ratio: u32,
    /// Interpolates subsampled colour, in place of repeating it.
    pub smooth_colour: bool,
    /// Uses the more precise of the two integer transforms.
    pub accurate: bool,
    /// Leaves the missing part of a file that was cut short gray, in place of failing.
    pub recover: bool,
    /// The top, left, height and width of the only part to decode, after shrinking.
    pub window: Option<[usize; 4]>,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { ratio: 1, smooth_colour: true, accurate: false, recover: false, window: None }
    }
}

fn damaged(cause: JpegError) -> Error {
    Format::Jpeg.damaged(cause)
}

/// The height, width and channels in the header.
pub fn shape(file: &[u8]) -> Result<[usize; 3]> {
    let header = libjpeg_turbo_rs::probe(file).map_err(damaged)?;
    Ok([header.height, header.width, header.components])
}

/// The image as uint8 with 1 or 3 channels, or with 0 for as many as it has. Inks become RGB.
pub fn decode(file: &[u8], channels: usize, options: &Decoding) -> Result<Tensor> {
    ensure!(matches!(channels, 0 | 1 | 3), "a JPEG image has 1 or 3 channels, not {channels}");
    ensure!(matches!(options.ratio, 1 | 2 | 4 | 8), "the ratio must be 1, 2, 4 or 8, not {}", options.ratio);
    let mut decoder = Decoder::new(file).map_err(damaged)?;
    let header = decoder.header();
    check_size(1, header.height(), header.width())?;
    if header.precision != 8 {
        bail!(Unimplemented, "JPEG images of {} bits a sample are not supported", header.precision);
    }
    let (components, progressive) = (header.components.len(), header.is_progressive);
    let channels = if channels == 0 { components.min(3) } else { channels };
    let format = match (components, channels) {
        (4, 1) => bail!(InvalidArgument, "a CMYK JPEG image cannot be decoded as gray"),
        (4, _) => PixelFormat::Cmyk,
        (_, 1) => PixelFormat::Grayscale,
        (_, 3) => PixelFormat::Rgb,
        _ => bail!(InvalidArgument, "a JPEG image of {components} components has no known colours"),
    };
    decoder.set_output_format(format);
    decoder.set_scale(ScalingFactor::try_new(1, options.ratio).map_err(damaged)?);
    decoder.set_dct_method(if options.accurate { DctMethod::IsLow } else { DctMethod::IsFast });
    decoder.set_fast_upsample(!options.smooth_colour);
    decoder.set_block_smoothing(progressive);
    decoder.set_lenient(options.recover);
    decoder.set_scan_limit(MAX_SCANS);

    let whole = [0, 0, decoder.output_height(), decoder.output_width()];
    let window @ [top, left, height, width] = options.window.unwrap_or(whole);
    let inside = height > 0 && width > 0 && top + height <= whole[2] && left + width <= whole[3];
    ensure!(inside, "the window {window:?} is not inside an image of height {} and width {}", whole[2], whole[3]);
    filled(&[height, width, channels], |pixels| {
        if window == whole && format != PixelFormat::Cmyk {
            let is_plain = options.ratio == 1 && options.smooth_colour && !options.accurate && channels == components;
            if is_plain && baseline::decode(file, &decoder, pixels).is_some() {
                return Ok(());
            }
            return decoder.decode_image_into(pixels).map(drop).map_err(damaged);
        }
        // The decoder cannot crop inks.
        let is_cropped = format != PixelFormat::Cmyk;
        if is_cropped {
            decoder.set_crop_region(left, top, width, height);
        }
        decoder.save_markers(MarkerSaveConfig::Specific(vec![ADOBE_MARKER]));
        let image = decoder.decode_image().map_err(damaged)?;
        let inverted = image.markers().iter().any(|marker| marker.data.starts_with(b"Adobe"));
        let step = format.bytes_per_pixel();
        // A crop starts at the block boundary to the left of the window.
        let (top, left) = if is_cropped { (0, image.width - width) } else { (top, left) };
        let rows = image.data.chunks_exact(image.width * step).skip(top).map(|row| &row[left * step..][..width * step]);
        for (target, source) in pixels.chunks_exact_mut(width * channels).zip(rows) {
            match format {
                PixelFormat::Cmyk => inks_to_rgb(source, inverted, target),
                _ => target.copy_from_slice(source),
            }
        }
        Ok(())
    })
}

/// Adobe's programs store how much light each ink lets through, and others how much it takes.
fn inks_to_rgb(inks: &[u8], inverted: bool, colours: &mut [u8]) {
    let light = |ink: u8| u16::from(if inverted { ink } else { u8::MAX - ink });
    for (colour, inks) in colours.chunks_exact_mut(3).zip(inks.chunks_exact(4)) {
        for (sample, &ink) in colour.iter_mut().zip(inks) {
            *sample = (light(ink) * light(inks[3]) / 255) as u8;
        }
    }
}

/// How to encode. The default is TensorFlow's.
#[derive(Clone, Debug)]
pub struct Encoding<'a> {
    /// From 0 to 100.
    pub quality: u8,
    /// Writes coarse scans before fine ones.
    pub progressive: bool,
    /// Fits the Huffman tables to the image.
    pub optimize_size: bool,
    /// Stores colour at half of the height and width.
    pub subsample_colour: bool,
    /// Whether `density` counts pixels to the centimetre, and not to the inch.
    pub metric: bool,
    /// Across and down.
    pub density: [u16; 2],
    /// An XMP packet, or nothing.
    pub xmp: &'a [u8],
}

impl Default for Encoding<'_> {
    fn default() -> Self {
        let (progressive, optimize_size, metric) = (false, false, false);
        Self { quality: 95, progressive, optimize_size, subsample_colour: true, metric, density: [300; 2], xmp: &[] }
    }
}

/// The file of a uint8 image with 1 or 3 channels.
pub fn encode(image: &Tensor, options: &Encoding) -> Result<Vec<u8>> {
    let [height, width, channels] = sizes(image)?;
    ensure!(matches!(channels, 1 | 3), "a JPEG image has 1 or 3 channels, not {channels}");
    let format = if channels == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb };
    let mut encoder = Encoder::new(image.values()?, width, height, format)
        .quality(options.quality.max(1))
        .force_baseline(true)
        .progressive(options.progressive)
        .optimize_huffman(options.optimize_size)
        .subsampling(if options.subsample_colour && channels == 3 { Subsampling::S420 } else { Subsampling::S444 })
        .density(1 + u8::from(options.metric), options.density[0], options.density[1]);
    if !options.xmp.is_empty() {
        encoder = encoder.xmp_data(options.xmp);
    }
    encoder.encode().map_err(|cause| error!(InvalidArgument, "the image cannot be written as JPEG: {cause}"))
}
