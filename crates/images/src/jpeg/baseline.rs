//! The commonest files, with TensorFlow's default options: one Huffman-coded scan of gray, or of YCbCr.
//!
//! The library's decoder has no vector code for the fast transform, and reads its bits a byte at a time. So this takes
//! only its parser, its tables and its colour conversion. The pixels are the same.

use fearless_simd::{Level, Simd, dispatch};
use libjpeg_turbo_rs::decode::entropy::{McuComponentPlan, resolve_mcu_plan};
use libjpeg_turbo_rs::decode::marker::MarkerReader;
use libjpeg_turbo_rs::{ColorSpace, Decoder, simd};

use super::entropy::{Bits, next_segment};
use super::transform::{self, Block};

/// libjpeg does not interpolate the colour of narrower images.
const LEAST_WIDTH: usize = 5;

/// The samples of one component, in whole units of the scan.
struct Plane<'a> {
    codes: McuComponentPlan<'a>,
    multipliers: Block,
    /// Blocks across and down in a unit.
    sampling: [usize; 2],
    stride: usize,
    samples: Vec<u8>,
}

impl Plane<'_> {
    #[inline(always)]
    fn row(&self, index: usize) -> &[u8] {
        &self.samples[index * self.stride..][..self.stride]
    }
}

/// Fills `pixels`, which have a channel for each component. Any other file, or a damaged one, gives `None`.
pub(super) fn decode(file: &[u8], decoder: &Decoder, pixels: &mut [u8]) -> Option<()> {
    let frame = decoder.header();
    let (width, height) = (usize::from(frame.width), usize::from(frame.height));
    let samplings =
        frame.components.iter().map(|own| [own.horizontal_sampling, own.vertical_sampling].map(usize::from));
    let samplings = Vec::from_iter(samplings);
    let is_common = match (decoder.jpeg_color_space(), &samplings[..]) {
        (ColorSpace::Grayscale, [[1, 1]]) => true,
        (ColorSpace::YCbCr, [[1, 1] | [2, 1] | [2, 2], [1, 1], [1, 1]]) => width >= LEAST_WIDTH,
        _ => false,
    };
    if !is_common || frame.is_progressive || frame.is_lossless || decoder.is_arithmetic() {
        return None;
    }
    let parsed = MarkerReader::new(file).read_markers().ok().filter(|parsed| parsed.scans.len() <= 1)?;
    let codes = resolve_mcu_plan(frame, &parsed.scan, &parsed.dc_huffman_tables, &parsed.ac_huffman_tables).ok()?;
    codes.iter().map(|own| own.comp_idx).eq(0..samplings.len()).then_some(())?;
    let units = [width.div_ceil(8 * samplings[0][0]), height.div_ceil(8 * samplings[0][1])];
    let mut planes = Vec::new();
    for ((codes, component), sampling) in codes.into_iter().zip(&frame.components).zip(samplings) {
        let table = parsed.quant_tables.get(usize::from(component.quant_table_index))?.as_ref()?;
        let [stride, rows] = [0, 1].map(|axis| 8 * sampling[axis] * units[axis]);
        let multipliers = transform::multipliers(&table.values);
        planes.push(Plane { codes, multipliers, sampling, stride, samples: vec![0; stride * rows] });
    }
    let scan = file.get(parsed.entropy_data_offset..)?;
    dispatch!(Level::new(), simd => {
        read_scan(simd, scan, parsed.restart_interval.into(), units, &mut planes)?;
        join(&planes, [width, height], pixels);
        Some(())
    })
}

#[inline(always)]
fn read_scan<S: Simd>(
    simd: S,
    mut scan: &[u8],
    restart_interval: usize,
    units: [usize; 2],
    planes: &mut [Plane],
) -> Option<()> {
    let (total, mut segment, mut block) = (units[0] * units[1], Vec::new(), [0; 64]);
    let interval = if restart_interval == 0 { total } else { restart_interval };
    for first in (0..total).step_by(interval) {
        next_segment(&mut scan, &mut segment);
        let (mut bits, mut levels) = (Bits::of(&segment)?, [0; 3]);
        for unit in first..total.min(first + interval) {
            let place = [unit % units[0], unit / units[0]];
            for (Plane { codes, multipliers, sampling, stride, samples }, level) in planes.iter_mut().zip(&mut levels) {
                for row in place[1] * sampling[1]..(place[1] + 1) * sampling[1] {
                    for column in place[0] * sampling[0]..(place[0] + 1) * sampling[0] {
                        bits.block([codes.dc_table, codes.ac_table], level, &mut block)?;
                        transform::inverse(
                            simd,
                            &block,
                            multipliers,
                            &mut samples[8 * (row * *stride + column)..],
                            *stride,
                        );
                    }
                }
            }
        }
        match (bits.left()?, scan) {
            _ if first + interval >= total => {}
            (..8, [0xff, 0xd0..=0xd7, rest @ ..]) => scan = rest,
            _ => return None,
        }
    }
    Some(())
}

/// Brings the colour to the size of the image, and converts it.
#[inline(always)]
fn join(planes: &[Plane], [width, height]: [usize; 2], pixels: &mut [u8]) {
    let (routines, half) = (simd::detect(), width.div_ceil(2));
    let (mut sums, mut widened) = (vec![0; half + 2], [vec![0; 2 * half], vec![0; 2 * half]]);
    for (row, pixels) in pixels.chunks_exact_mut(width * planes.len()).enumerate() {
        let luma = &planes[0].row(row)[..width];
        if planes.len() == 1 {
            pixels.copy_from_slice(luma);
            continue;
        }
        for (plane, wide) in planes[1..].iter().zip(&mut widened) {
            match planes[0].sampling {
                [1, _] => wide[..width].copy_from_slice(&plane.row(row)[..width]),
                [_, 1] => routines.fancy_upsample_h2v1(plane.row(row), half, wide),
                _ => {
                    let further = if row % 2 == 0 { row.saturating_sub(1) } else { (row + 1).min(height - 1) };
                    interpolate([plane.row(row / 2), plane.row(further / 2)], &mut sums, wide);
                }
            }
        }
        routines.ycbcr_to_rgb_row(luma, &widened[0], &widened[1], pixels, width);
    }
}

/// Doubles a row, weighing the nearer of two samples three times along each axis. `sums` has room for both edges.
#[inline(always)]
fn interpolate([nearer, further]: [&[u8]; 2], sums: &mut [u16], doubled: &mut [u8]) {
    let len = sums.len() - 2;
    for ((sum, &nearer), &further) in sums[1..len + 1].iter_mut().zip(nearer).zip(further) {
        *sum = 3 * u16::from(nearer) + u16::from(further);
    }
    (sums[0], sums[len + 1]) = (sums[1], sums[len]);
    for (((pair, left), own), right) in doubled.as_chunks_mut().0.iter_mut().zip(&*sums).zip(&sums[1..]).zip(&sums[2..])
    {
        *pair = ((3 * own + left + 8) >> 4 | (3 * own + right + 7) >> 4 << 8).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use libjpeg_turbo_rs::{DctMethod, Encoder, PixelFormat, Subsampling};
    use rand::prelude::*;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// What this module and the library make of a file.
    fn both(file: &[u8]) -> Option<[Option<Vec<u8>>; 2]> {
        let mut decoder = Decoder::new(file).ok()?;
        let (header, gray) = (decoder.header(), decoder.header().components.len() == 1);
        let mut pixels = vec![0; header.width() * header.height() * header.components.len()];
        decoder.set_output_format(if gray { PixelFormat::Grayscale } else { PixelFormat::Rgb });
        decoder.set_dct_method(DctMethod::IsFast);
        let ours = decode(file, &decoder, &mut pixels).map(|()| pixels);
        Some([ours, decoder.decode_image().ok().map(|image| image.data)])
    }

    #[test]
    fn the_pixels_are_the_librarys_for_every_size_and_sampling_and_for_damaged_scans() {
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        let [gray, colour] = [(1, PixelFormat::Grayscale), (3, PixelFormat::Rgb)];
        let kinds = [
            (gray, Subsampling::S444),
            (colour, Subsampling::S444),
            (colour, Subsampling::S422),
            (colour, Subsampling::S420),
        ];
        for ((channels, format), subsampling) in kinds.into_iter().cycle().take(1000) {
            let (width, height, mask) =
                (random.random_range(LEAST_WIDTH..70), random.random_range(1..40), random.random::<u8>());
            let samples = Vec::from_iter((0..width * height * channels).map(|_| random.random::<u8>() & mask));
            let encoder = Encoder::new(&samples, width, height, format).quality(random.random_range(1..=100));
            let mut file = encoder.subsampling(subsampling).restart_blocks(random.random_range(0..3)).encode().unwrap();
            let [ours, theirs] = both(&file).unwrap();
            assert!(ours.is_some() && ours == theirs, "{width} by {height} in {subsampling:?}");

            let scan = file.windows(2).position(|marker| marker == [0xff, 0xda]).unwrap();
            let damaged = random.random_range(scan..file.len());
            file[damaged] ^= 1 << random.random_range(0..8);
            if let Some([ours @ Some(_), theirs]) = both(&file) {
                assert!(ours == theirs, "{width} by {height} in {subsampling:?}, damaged at {damaged}");
            }
        }
    }
}
