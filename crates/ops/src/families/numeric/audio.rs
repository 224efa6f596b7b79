//! WAV files, spectrograms and mel cepstra.

use std::f64::consts::{PI, TAU};

use ringstep_ir::{Expr, Indexing};
use ringstep_numerics::fourier::Transform;
use ringstep_tensor::{DType, Result, Tensor, ensure, error};

use super::fourier::transformed;
use crate::families::common::{expect_rank, natural};
use crate::registry::Registry;
use crate::{Kernel, Lowering};

/// The 16-bit sample that stands for 1.
const FULL_SCALE: f32 = 32768.0;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "DecodeWav(contents: string) -> (audio: float32, sample_rate: int32) {desired_channels: int = -1, \
         desired_samples: int = -1}",
        Kernel::Host(decode),
    );
    ops.declare("EncodeWav(audio: float32, sample_rate: int32) -> (contents: string)", Kernel::Host(encode));
    ops.op(
        "AudioSpectrogram(input: float32) -> (spectrogram: float32) {window_size: int, stride: int, \
         magnitude_squared: bool = false}",
        spectrogram,
    );
    ops.op(
        "Mfcc(spectrogram: float32, sample_rate: int32) -> (output: float32) {upper_frequency_limit: float = 4000.0, \
         lower_frequency_limit: float = 20.0, filterbank_channel_count: int = 40, dct_coefficient_count: int = 13}",
        cepstrum,
    );
}

fn decode(cx: &mut Lowering) -> Result<()> {
    expect_rank(cx.input(0)?, 0, "the contents")?;
    let contents = cx.known(0)?;
    let reader = hound::WavReader::new(&contents.strings()?[0][..])
        .map_err(|cause| error!(InvalidArgument, "the contents are not a WAV file that can be read: {cause}"))?;
    let (format, frames, samples) = (reader.spec(), reader.duration() as usize, reader.len() as usize);
    let is_supported = format.bits_per_sample == 16 && format.sample_format == hound::SampleFormat::Int;
    ensure!(is_supported, "only WAV files of 16-bit integers can be read, not of {} bits", format.bits_per_sample);
    let stored = reader.into_inner().as_chunks::<2>().0.get(..samples);
    let stored = stored.ok_or_else(|| error!(InvalidArgument, "the WAV file ends before its {frames} frames do"))?;
    let desired = |name: &str, stored: usize| match cx.attr::<i64>(name)? {
        -1 => Ok(stored),
        count => natural(count, name),
    };
    let channels = usize::from(format.channels);
    let shape = [desired("desired_samples", frames)?, desired("desired_channels", channels)?];
    let mut audio = Tensor::zeros(DType::F32, shape)?;
    for (frame, stored) in audio.values_mut::<f32>()?.chunks_mut(shape[1].max(1)).zip(stored.chunks(channels)) {
        for (channel, sample) in frame.iter_mut().enumerate() {
            *sample = f32::from(i16::from_le_bytes(stored[channel.min(channels - 1)])) / FULL_SCALE;
        }
    }
    cx.output_constant(audio)?;
    cx.output_constant((format.sample_rate as i32).into())
}

/// TensorFlow's bytes: the plain header even for more than two channels, where libraries write an extended one.
fn encode(cx: &mut Lowering) -> Result<()> {
    let [audio, rate] = cx.inputs()?;
    expect_rank(audio, 2, "the audio")?;
    expect_rank(rate, 0, "the sample rate")?;
    let (rate, channels, bytes) = (cx.int(1)?, audio.size(1)?, audio.count() * 2);
    ensure!(rate > 0, "the sample rate cannot be {rate}");
    ensure!((1..1 << 15).contains(&channels) && bytes < 1 << 31, "a WAV file cannot hold {}", audio.shape());
    let (rate, channels, bytes) = (rate as u32, channels as u32, bytes as u32);
    let [riff, wave, format, data] = [b"RIFF", b"WAVE", b"fmt ", b"data"].map(|tag| u32::from_le_bytes(*tag));
    let (coding, frame) = (1 | channels << 16, (2 * channels) | 16 << 16);
    let header =
        [riff, bytes + 36, wave, format, 16, coding, rate, rate.wrapping_mul(2 * channels), frame, data, bytes];
    let audio = cx.known(0)?;
    let samples = audio.values::<f32>()?.iter().flat_map(|sample| ((sample * FULL_SCALE).round() as i16).to_le_bytes());
    cx.output_constant(Tensor::string(header.into_iter().flat_map(u32::to_le_bytes).chain(samples).collect::<Vec<_>>()))
}

/// It is computed in double precision, as TensorFlow's is, because a logarithm of its faintest bins often follows.
fn spectrogram(cx: &mut Lowering) -> Result<()> {
    let (audio, builder) = (cx.input(0)?, cx.builder());
    expect_rank(audio, 2, "the audio")?;
    let (size, stride): (usize, usize) = (cx.attr("window_size")?, cx.attr("stride")?);
    ensure!(size >= 2 && stride >= 1, "window_size must be at least 2 and stride at least 1, not {size} and {stride}");
    let (frames, len) =
        (audio.size(0)?.checked_sub(size).map_or(0, |rest| rest / stride + 1), size.next_power_of_two());
    let offsets = builder.iota(DType::I64, size)?;
    let positions = builder.iota(DType::I64, frames)?.expand_dims(1)? * stride as f64 + offsets;
    let framed = audio.matrix_transpose()?.gather(positions, Indexing { axis: 1, batch: 0 })?.cast(DType::F64);
    let windowed = framed * (0.5 - (offsets.cast(DType::F64) * (TAU / size as f64)).cos() * 0.5);
    let padded =
        windowed.pad(ringstep_ir::Span::whole(&framed.shape()), framed.shape().with(2, len), windowed.literal(0.0))?;
    let sizes = super::complex::magnitude(transformed(padded, Transform::FromReal, len)?.cast(DType::C64))?;
    cx.output(if cx.attr("magnitude_squared")? { sizes.square() } else { sizes })
}

fn mel(hertz: Expr<'_>) -> Expr<'_> {
    (hertz / 700.0).log1p() * 1127.0
}

fn cepstrum(cx: &mut Lowering) -> Result<()> {
    /// What the logarithm of a silent band is taken of.
    const FLOOR: f64 = 1e-12;
    let ([power, rate], builder) = (cx.inputs()?, cx.builder());
    expect_rank(power, 3, "the spectrogram")?;
    expect_rank(rate, 0, "the sample rate")?;
    let (low, high): (f64, f64) = (cx.attr("lower_frequency_limit")?, cx.attr("upper_frequency_limit")?);
    let (bands, terms): (usize, usize) = (cx.attr("filterbank_channel_count")?, cx.attr("dct_coefficient_count")?);
    let (rate, bins) = (cx.int(1)?, power.size(2)?);
    ensure!(rate > 0 && bins >= 2, "it needs a positive sample rate and at least 2 bins, not {rate} and {bins}");
    ensure!(0.0 <= low && low < high, "the frequency limits {low} and {high} are not in order");
    ensure!((1..=bands).contains(&terms), "dct_coefficient_count must be from 1 to {bands}, not {terms}");
    let hertz_per_bin = rate as f64 / 2.0 / (bins - 1) as f64;
    let (first, last) = ((low / hertz_per_bin + 1.5) as usize, (high / hertz_per_bin) as usize);
    ensure!(last < bins, "upper_frequency_limit {high} is beyond half of the sample rate {rate}");
    let (first, count) = (first.min(last + 1), |len| builder.iota(DType::F64, len));

    // Triangles that are evenly spaced in mel, each reaching to its neighbours' peaks.
    let [low, high] = [low, high].map(|limit| mel(builder.constant(limit)));
    let places =
        (mel((count(last + 1 - first)? + first as f64) * hertz_per_bin) - low) / (high - low) * (bands + 1) as f64;
    let filters = (1.0 - (places.expand_dims(1)? - (count(bands)? + 1.0)).abs()).relu().cast(DType::F32);
    let energies = power.slice_axis(2, first..last + 1)?.sqrt().dot(filters)?.max(FLOOR).log();
    let angles = (count(bands)?.expand_dims(1)? + 0.5) * count(terms)? * (PI / bands as f64);
    cx.output(energies.cast(DType::F64).dot(angles.cos() * (2.0 / bands as f64).sqrt())?.cast(DType::F32))
}
