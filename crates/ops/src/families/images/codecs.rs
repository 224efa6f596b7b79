//! Decoding and encoding image files.

use ringstep_images::{Format, Frames, bmp, gif, jpeg, png, webp};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{natural, sizes_tensor};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "DecodeJpeg(contents: string) -> (image: uint8) {channels: int = 0, ratio: int = 1, \
         fancy_upscaling: bool = true, try_recover_truncated: bool = false, acceptable_fraction: float = 1.0, \
         dct_method: string = ''}",
        Host(|cx| decode(cx, Expected::Still)),
    );
    ops.declare(
        "DecodeAndCropJpeg(contents: string, crop_window: int32) -> (image: uint8) {channels: int = 0, \
         ratio: int = 1, fancy_upscaling: bool = true, try_recover_truncated: bool = false, \
         acceptable_fraction: float = 1.0, dct_method: string = ''}",
        Host(|cx| decode(cx, Expected::Only(Format::Jpeg))),
    );
    ops.declare(
        "DecodePng(contents: string) -> (image: dtype) {channels: int = 0, dtype: type = uint8}",
        Host(|cx| decode(cx, Expected::Still)),
    );
    ops.declare("DecodeGif(contents: string) -> (image: uint8)", Host(|cx| decode(cx, Expected::Animation)));
    ops.declare(
        "DecodeBmp(contents: string) -> (image: uint8) {channels: int = 0}",
        Host(|cx| decode(cx, Expected::Only(Format::Bmp))),
    );
    ops.declare(
        "DecodeWebP(contents: string) -> (image: dtype) {channels: int = 0, dtype: type = uint8}",
        Host(|cx| decode(cx, Expected::Still)),
    );
    ops.declare(
        "DecodeImage(contents: string) -> (image: dtype) {channels: int = 0, dtype: type = uint8, \
         expand_animations: bool = true}",
        Host(|cx| decode(cx, Expected::Any)),
    );
    ops.declare(
        "ExtractJpegShape(contents: string) -> (image_shape: output_type) {output_type: type = int32}",
        Host(|cx| {
            let shape = jpeg::shape(file(&cx.known(0)?)?)?;
            cx.output_constant(sizes_tensor(&shape, cx.attr("output_type")?)?)
        }),
    );
    ops.declare(
        "EncodeJpeg(image: uint8) -> (contents: string) {format: string = '', quality: int = 95, \
         progressive: bool = false, optimize_size: bool = false, chroma_downsampling: bool = true, \
         density_unit: string = 'in', x_density: int = 300, y_density: int = 300, xmp_metadata: string = ''}",
        Host(encode_jpeg),
    );
    ops.declare(
        "EncodeJpegVariableQuality(images: uint8, quality: int32) -> (contents: string)",
        Host(|cx| {
            let options = jpeg::Encoding { quality: quality(cx.int(1)?)?, ..jpeg::Encoding::default() };
            let file = jpeg::encode(&cx.known(0)?, &options)?;
            cx.output_constant(Tensor::string(file))
        }),
    );
    ops.declare("EncodePng(image: T) -> (contents: string) {compression: int = -1, T: type = uint8}", Host(encode_png));
}

/// What an op is meant for. Most of them read the other common formats too.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Still,
    Animation,
    Only(Format),
    Any,
}

fn file(contents: &Tensor) -> Result<&[u8]> {
    ensure!(contents.shape().rank() == 0, "the contents must be a scalar, not of shape {}", contents.shape());
    Ok(&contents.strings()?[0])
}

fn decode(cx: &mut Lowering, expected: Expected) -> Result<()> {
    let (contents, dtype) = (cx.known(0)?, cx.attr_or("dtype", DType::U8)?);
    let channels: usize = cx.attr_or("channels", 3)?;
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "channels must be 0, 1, 3 or 4, not {channels}");
    let file = file(&contents)?;
    let format = Format::of(file)?;
    let is_readable = match expected {
        Expected::Only(only) => format == only,
        _ => format != Format::Bmp || expected == Expected::Any,
    };
    ensure!(is_readable, "it cannot read a {format} image; `tf.io.decode_image` does");
    let frames = if cx.attr_or("expand_animations", true)? { Frames::All } else { Frames::First };
    let mut image = match format {
        Format::Jpeg => jpeg::decode(file, channels, &jpeg_options(cx)?)?,
        Format::Png => png::decode(file, channels, if dtype == DType::U8 { dtype } else { DType::U16 })?,
        Format::Gif => gif::decode(file, frames)?,
        Format::WebP => webp::decode(file, frames)?,
        Format::Bmp if channels == 1 => bail!(InvalidArgument, "a BMP image is read with 0, 3 or 4 channels, not 1"),
        Format::Bmp => ringstep_images::convert(bmp::decode(file)?, channels)?,
    };
    let shape = image.shape().clone();
    let (leading, frame) = shape.split_at(shape.rank() - 3);
    ensure!(channels == 0 || channels == frame[2], "the {format} image has {} channels, not {channels}", frame[2]);
    if expected == Expected::Animation && leading.is_empty() {
        image = image.reshape([&[1], frame].concat())?;
    } else if frames == Frames::First || (expected == Expected::Still && format == Format::Gif) {
        ensure!(leading.iter().all(|&count| count == 1), "it cannot read an animation; `tf.io.decode_gif` does");
        image = image.reshape(frame)?;
    }
    let samples = cx.builder().constant(image);
    cx.output(match (samples.dtype(), dtype) {
        (stored, wanted) if stored == wanted => samples,
        (_, DType::U16) => samples.cast(dtype) * 256.0,
        (DType::U8, DType::F32) => samples.cast(dtype) * (1.0 / 255.0),
        (_, DType::F32) => samples.cast(dtype) * (1.0 / 65535.0),
        _ => bail!(InvalidArgument, "dtype must be uint8, uint16 or float32, not {dtype}"),
    })
}

fn jpeg_options(cx: &mut Lowering) -> Result<jpeg::Decoding> {
    if cx.attrs().find("ratio").is_none() {
        return Ok(jpeg::Decoding::default());
    }
    let window = match cx.input_count() > 1 {
        true => Some(cx.ints(1)?.into_iter().map(|at| natural(at, "the window")).collect::<Result<Vec<_>>>()?),
        false => None,
    };
    let four = |window| <[usize; 4]>::try_from(window).map_err(|_| error!(InvalidArgument, "the window is 4 numbers"));
    Ok(jpeg::Decoding {
        ratio: cx.attr::<i64>("ratio")?.try_into().unwrap_or(0),
        smooth_colour: cx.attr("fancy_upscaling")?,
        accurate: cx.choice("dct_method", &[("", false), ("INTEGER_FAST", false), ("INTEGER_ACCURATE", true)])?,
        recover: cx.attr("try_recover_truncated")?,
        window: window.map(four).transpose()?,
    })
}

fn quality(given: i64) -> Result<u8> {
    ensure!((0..=100).contains(&given), "the quality must be in [0, 100], not {given}");
    Ok(given as u8)
}

fn encode_jpeg(cx: &mut Lowering) -> Result<()> {
    let (image, xmp) = (cx.known(0)?, cx.attr::<String>("xmp_metadata")?);
    let channels = cx.choice("format", &[("", None), ("grayscale", Some(1)), ("rgb", Some(3))])?;
    let fits = channels.is_none() || channels.as_ref() == image.shape().last();
    ensure!(fits, "the format does not fit an image of shape {}", image.shape());
    let options = jpeg::Encoding {
        quality: quality(cx.attr("quality")?)?,
        progressive: cx.attr("progressive")?,
        optimize_size: cx.attr("optimize_size")?,
        subsample_colour: cx.attr("chroma_downsampling")?,
        metric: cx.choice("density_unit", &[("in", false), ("cm", true)])?,
        density: [cx.attr::<i64>("x_density")? as u16, cx.attr::<i64>("y_density")? as u16],
        xmp: xmp.as_bytes(),
    };
    cx.output_constant(Tensor::string(jpeg::encode(&image, &options)?))
}

fn encode_png(cx: &mut Lowering) -> Result<()> {
    const DEFAULT_LEVEL: u8 = 6;
    let (images, level) = (cx.known(0)?, cx.attr::<i64>("compression")?);
    ensure!((-1..=9).contains(&level), "compression must be in [-1, 9], not {level}");
    let is_images =
        matches!(images.dtype(), DType::U8 | DType::U16) && images.shape().rank() >= 3 && images.count() > 0;
    ensure!(is_images, "{}{} are not uint8 or uint16 images with pixels", images.dtype(), images.shape());
    let (batch, shape) = images.shape().split_at(images.shape().rank() - 3);
    let images = images.reshape([&[batch.iter().product()], shape].concat())?;
    let encode = |at| png::encode(&images.rows(at..at + 1)?.reshape(shape)?, level.try_into().unwrap_or(DEFAULT_LEVEL));
    let files = (0..images.shape()[0]).map(|at| encode(at).map(Into::into)).collect::<Result<_>>()?;
    cx.output_constant(Tensor::from_strings(batch, files)?)
}
