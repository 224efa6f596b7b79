//! Turning an image file into one row of an input, as Keras's `image_dataset_from_directory` does.

use ringstep_tensor::{DType, Result, Shape, Tensor, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::TensorInfo;

/// How images become numbers. Training stores what is given here, and later data is read in the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ImageOptions {
    /// The height and width to resize to, for an input that takes any. By default all images must have one size then.
    pub size: Option<[usize; 2]>,
    /// The values of black and of white; by default 0 and 255.
    pub range: Option<[f32; 2]>,
}

impl ImageOptions {
    pub(super) fn or(self, other: Self) -> Self {
        Self { size: self.size.or(other.size), range: self.range.or(other.range) }
    }

    pub(super) fn check(self) -> Result<()> {
        if let Some([height, width]) = self.size {
            let pixels = height.saturating_mul(width);
            ensure!((1..=ringstep_images::MAX_PIXELS).contains(&pixels), "an image cannot be {height} by {width}");
        }
        let is_range = |[black, white]: [f32; 2]| (white - black).is_finite() && black != white;
        ensure!(self.range.is_none_or(is_range), "a pixel range needs two different, finite numbers");
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    ChannelsLast,
    ChannelsFirst,
    /// Gray, with no axis for the channel.
    Flat,
}

pub(super) struct Decoder {
    size: [usize; 2],
    /// Whether the size is only that of the first image, so that no other may be resized to it.
    is_size_assumed: bool,
    channels: usize,
    layout: Layout,
    dtype: DType,
    range: Option<[f32; 2]>,
}

/// The two neighbours of a position on one axis, and the weight of the second.
#[derive(Clone, Copy)]
struct Between(usize, usize, f32);

/// Where the centre of each new pixel falls among the old ones.
fn neighbours(old: usize, new: usize) -> impl Iterator<Item = Between> {
    let scale = old as f32 / new as f32;
    (0..new).map(move |index| {
        let at = (index as f32 + 0.5) * scale - 0.5;
        Between((at.floor() as usize).min(old - 1), (at.ceil() as usize).min(old - 1), at - at.floor())
    })
}

impl Decoder {
    /// `first` gives the first image, if its size is needed.
    pub fn new(input: &TensorInfo, options: ImageOptions, first: impl FnOnce() -> Result<Tensor>) -> Result<Self> {
        let TensorInfo { name, dtype, shape, .. } = input;
        let (layout, wanted, channels) = match shape.0.as_deref() {
            None => (Layout::ChannelsLast, [None; 2], 3),
            Some(&[_, height, width]) => (Layout::Flat, [height, width], 1),
            Some(&[_, height, width, Some(channels @ (1 | 3 | 4))]) => {
                (Layout::ChannelsLast, [height, width], channels)
            }
            Some(&[_, Some(channels @ (1 | 3 | 4)), height, width]) => {
                (Layout::ChannelsFirst, [height, width], channels)
            }
            Some(&[_, height, width, None]) => (Layout::ChannelsLast, [height, width], 3),
            _ => bail!(InvalidArgument, "the input `{name}` has the shape {shape}, which is not that of images"),
        };
        options.check()?;
        let holds_pixels = dtype.is_float() || (dtype.is_integer() && *dtype != DType::I8 && options.range.is_none());
        ensure!(holds_pixels, "the input `{name}` is {dtype}, which cannot hold these pixels");
        let is_size_assumed = options.size.is_none() && wanted.contains(&None);
        let given = if is_size_assumed { first()?.shape().first_chunk().copied() } else { options.size };
        let size = [0, 1].map(|axis| wanted[axis].or(given.map(|size| size[axis])).unwrap_or(0));
        ensure!(
            options.size.is_none_or(|given| given == size),
            "the input `{name}` has the shape {shape}, so images cannot have another size"
        );
        ImageOptions { size: Some(size), range: None }.check()?;
        Ok(Self { size, is_size_assumed, channels, layout, dtype: *dtype, range: options.range })
    }

    /// The shape of one row.
    pub fn shape(&self) -> Shape {
        let [height, width] = self.size;
        match self.layout {
            Layout::ChannelsLast => [height, width, self.channels].into(),
            Layout::ChannelsFirst => [self.channels, height, width].into(),
            Layout::Flat => [height, width].into(),
        }
    }

    /// Writes one row.
    pub fn decode(&self, file: &[u8], target: &mut [u8]) -> Result<()> {
        let image = ringstep_images::decode(file, self.channels)?;
        let ([height, width], old) = (self.size, [image.shape()[0], image.shape()[1]]);
        ensure!(
            old == self.size || !self.is_size_assumed,
            "it is {} by {} and the first image is {height} by {width}; the model takes any size, so give one (--image-size)",
            old[0],
            old[1]
        );
        if self.dtype == DType::F32 && self.layout != Layout::ChannelsFirst {
            self.resize(image.bytes(), old, bytemuck::cast_slice_mut(target));
            return Ok(());
        }
        let mut pixels = vec![0.0; height * width * self.channels];
        self.resize(image.bytes(), old, &mut pixels);
        if self.layout == Layout::ChannelsFirst {
            pixels = (0..self.channels)
                .flat_map(|channel| pixels[channel..].iter().step_by(self.channels))
                .copied()
                .collect();
        }
        if self.dtype.is_integer() {
            pixels.iter_mut().for_each(|pixel| *pixel = pixel.round_ties_even());
        }
        Tensor::cast_bytes(DType::F32, bytemuck::cast_slice(&pixels), self.dtype, target)
    }

    /// Bilinear interpolation between pixel centres, without antialiasing, as `tf.image.resize` does by default.
    fn resize(&self, image: &[u8], old: [usize; 2], pixels: &mut [f32]) {
        let channels = self.channels;
        if old == self.size {
            pixels.iter_mut().zip(image).for_each(|(pixel, &value)| *pixel = value.into());
        } else {
            let element = |Between(left, right, weight)| {
                (0..channels).map(move |channel| Between(left * channels + channel, right * channels + channel, weight))
            };
            let across = Vec::from_iter(neighbours(old[1], self.size[1]).flat_map(element));
            let line = |row: usize| &image[row * old[1] * channels..][..old[1] * channels];
            for (row, Between(top, bottom, weight)) in
                pixels.chunks_mut(across.len()).zip(neighbours(old[0], self.size[0]))
            {
                let (top, bottom) = (line(top), line(bottom));
                for (pixel, &Between(left, right, share)) in row.iter_mut().zip(&across) {
                    let mix =
                        |line: &[u8]| f32::from(line[left]) + (f32::from(line[right]) - f32::from(line[left])) * share;
                    *pixel = mix(top) + (mix(bottom) - mix(top)) * weight;
                }
            }
        }
        if let Some([black, white]) = self.range {
            pixels.iter_mut().for_each(|pixel| *pixel = *pixel * ((white - black) / 255.0) + black);
        }
    }
}
