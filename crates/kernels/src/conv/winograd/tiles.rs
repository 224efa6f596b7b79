//! Routines that move tiles between images and the planes of the transformed domain.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::transform::{SIDE, Transform};
use crate::machine::{Machine, Routine, cover, opaque};
use crate::plan::Carver;
use crate::split::{chunks, whole_lines};
use crate::tail::BoundTail;

/// Side of a tile of the output, and the distance between tiles.
pub const STEP: usize = 4;
/// Points of a transformed tile.
pub const POINTS: usize = SIDE * SIDE;

/// The input or the output of a convolution, cut into tiles that are numbered through the whole batch.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// Height and width, in pixels and in tiles.
    pub pixels: [usize; 2],
    pub tiles: [usize; 2],
    pub padding: [usize; 2],
    pub channels: usize,
}

impl Tiling {
    /// The pixel `below` rows under the top left of a row of tiles, or the nearest in its image, counted through the
    /// batch. The top of an image's first row of tiles is its first pixel.
    pub fn pixel(&self, tile_row: usize, below: usize) -> usize {
        let row = (tile_row % self.tiles[0] * STEP + below).saturating_sub(self.padding[0]).min(self.pixels[0]);
        (tile_row / self.tiles[0] * self.pixels[0] + row) * self.pixels[1]
    }

    /// The image, row and column of each of `tiles`, with no division for each.
    #[inline(always)]
    fn positions(&self, tiles: &Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let [rows, columns] = self.tiles;
        let first = [tiles.start / columns / rows, tiles.start / columns % rows, tiles.start % columns];
        let next = move |&[image, row, column]: &[usize; 3]| match (row + 1 < rows, column + 1 < columns) {
            (_, true) => Some([image, row, column + 1]),
            (true, false) => Some([image, row + 1, 0]),
            (false, false) => Some([image + 1, 0, 0]),
        };
        std::iter::successors(Some(first), next).take(tiles.len())
    }
}

/// Some channels of a tiled array.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub tiling: &'a Tiling,
    /// The first of these channels in the first pixel.
    pub data: *mut f32,
    /// At least a vector.
    pub channels: usize,
    /// Stands in for each pixel outside the image: zeros to read, or a place to write.
    pub outside: *mut f32,
}

impl Image<'_> {
    /// Sets these channels of `pixels` to zero.
    ///
    /// # Safety
    /// Nobody else uses them.
    pub unsafe fn clear(&self, pixels: Range<usize>) {
        let at_once = if self.channels == self.tiling.channels { pixels.len() } else { 1 };
        for pixels in chunks(pixels, at_once) {
            // SAFETY: the caller's promise.
            unsafe { self.data.add(pixels.start * self.tiling.channels).write_bytes(0, pixels.len() * self.channels) };
        }
    }

    /// The pixels of a tile's square of that `side`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    fn patch(&self, [image, row, column]: [usize; 3], side: usize) -> [[*mut f32; SIDE]; SIDE] {
        /// Makes any sum of two offsets negative.
        const OUTSIDE: isize = isize::MIN / 2;
        let Tiling { pixels: [height, width], padding, channels, .. } = *self.tiling;
        let (mut rows, mut columns) = ([OUTSIDE; SIDE], [OUTSIDE; SIDE]);
        for index in 0..side {
            let (y, x) =
                ((row * STEP + index).wrapping_sub(padding[0]), (column * STEP + index).wrapping_sub(padding[1]));
            rows[index] = if y < height { ((image * height + y) * width * channels) as isize } else { OUTSIDE };
            columns[index] = if x < width { (x * channels) as isize } else { OUTSIDE };
        }
        let mut patch = [[self.outside; SIDE]; SIDE];
        for y in 0..side {
            for x in 0..side {
                let offset = rows[y] + columns[x];
                patch[y][x] =
                    std::hint::select_unpredictable(offset < 0, self.outside, self.data.wrapping_offset(offset));
            }
        }
        patch
    }
}

/// One matrix for each point of a square.
#[derive(Clone, Copy)]
pub struct Planes {
    pub data: *mut f32,
    /// Floats between rows, and between planes.
    pub pitch: usize,
    pub stride: usize,
}

impl Planes {
    /// Takes `count` planes of `rows` by `pitch` floats from the scratch.
    pub fn carve(scratch: &mut Carver, count: usize, rows: usize, pitch: usize) -> Planes {
        let stride = odd_lines(rows * pitch);
        Planes { data: scratch.take(count * stride), pitch, stride }
    }

    /// The same planes, from float `offset` of each on.
    #[inline(always)]
    pub fn shifted(self, offset: usize) -> Planes {
        Planes { data: self.data.wrapping_add(offset), ..self }
    }

    #[inline(always)]
    pub fn plane(&self, point: usize) -> *mut f32 {
        self.data.wrapping_add(point * self.stride)
    }

    /// The plane of a point in a square of that `side`.
    #[inline(always)]
    fn at(&self, y: usize, x: usize, side: usize) -> *mut f32 {
        opaque(self.plane(y * side)).cast_mut().wrapping_add(x * self.stride)
    }
}

/// `floats`, rounded up to an odd number of cache lines, so that steps of that size visit every cache set.
pub fn odd_lines(floats: usize) -> usize {
    whole_lines(floats) | whole_lines(1)
}

/// Transforms tiles of an image into one row of the planes each.
pub struct Spread<'a, T> {
    image: Image<'a>,
    tiles: Range<usize>,
    planes: Planes,
    transform: PhantomData<T>,
}

impl<'a, T> Spread<'a, T> {
    pub fn new(image: Image<'a>, tiles: &Range<usize>, planes: Planes) -> Self {
        Spread { image, tiles: tiles.clone(), planes, transform: PhantomData }
    }
}

impl<T: Transform> Routine for Spread<'_, T> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Spread { image, planes, .. } = *self;
        for (row, position) in image.tiling.positions(&self.tiles).enumerate() {
            let patch = image.patch(position, T::FROM);
            for (channel, _) in cover(image.channels, M::LANES) {
                let to = planes.shifted(row * planes.pitch + channel);
                T::square(
                    machine,
                    #[inline(always)]
                    // SAFETY: a vector of a pixel.
                    |y, x| unsafe { machine.load(patch[y][x].add(channel)) },
                    #[inline(always)]
                    // SAFETY: a vector of the tile's row.
                    |y, x, value| unsafe { machine.store(to.at(y, x, SIDE), value) },
                );
            }
        }
    }
}

/// The reverse of [`Spread`]. Squares that overlap are added to the image; others overwrite it.
pub struct Collect<'a, T>(pub Spread<'a, T>);

impl<T: Transform> Routine for Collect<'_, T> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Spread { image, planes, .. } = self.0;
        for (row, position) in image.tiling.positions(&self.0.tiles).enumerate() {
            let patch = image.patch(position, T::TO);
            for (channel, repeated) in cover(image.channels, M::LANES) {
                let from = planes.shifted(row * planes.pitch + channel);
                // Lanes that the vector before has added must not be added again.
                for point in 0..if T::TO > STEP && repeated > 0 { POINTS } else { 0 } {
                    // SAFETY: a vector of the tile's row.
                    unsafe {
                        machine.store(
                            from.plane(point),
                            machine.after(repeated, machine.splat(0.0), machine.load(from.plane(point))),
                        )
                    };
                }
                T::square(
                    machine,
                    #[inline(always)]
                    // SAFETY: a vector of the tile's row.
                    |y, x| unsafe { machine.load(from.at(y, x, SIDE)) },
                    #[inline(always)]
                    // SAFETY: a vector of a pixel.
                    |y, x, value| unsafe {
                        let to = patch[y][x].add(channel);
                        machine.store(to, if T::TO > STEP { value + machine.load(to) } else { value });
                    },
                );
            }
        }
    }
}

/// Transforms the first `len` floats, at least a vector, from one set of planes into another.
pub struct Convert<T> {
    pub from: Planes,
    pub to: Planes,
    pub len: usize,
    pub transform: PhantomData<T>,
}

impl<T: Transform> Routine for Convert<T> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Convert { from, to, len, .. } = *self;
        for (at, _) in cover(len, M::LANES) {
            let (from, to) = (from.shifted(at), to.shifted(at));
            T::square(
                machine,
                #[inline(always)]
                // SAFETY: inside a plane.
                |y, x| unsafe { machine.load(from.at(y, x, T::FROM)) },
                #[inline(always)]
                // SAFETY: inside a plane.
                |y, x, value| unsafe { machine.store(to.at(y, x, T::TO), value) },
            );
        }
    }
}

/// Applies a tail to tiles of the output.
pub struct Finish<'a> {
    pub tail: &'a BoundTail,
    pub image: Image<'a>,
    pub tiles: Range<usize>,
}

impl Routine for Finish<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll reliably")]
    unsafe fn run<M: Machine>(&self, machine: M) {
        let Tiling { pixels: [height, width], channels, .. } = *self.image.tiling;
        for [image, row, column] in self.image.tiling.positions(&self.tiles) {
            // A tile at the edge finishes its last pixel several times, from the same sum.
            let pixels: [usize; STEP] = std::array::from_fn(|x| (column * STEP + x).min(width - 1) * channels);
            for y in row * STEP..height.min((row + 1) * STEP) {
                let line = self.image.data.wrapping_add((image * height + y) * width * channels);
                for (channel, repeated) in cover(self.image.channels, M::LANES) {
                    let mut sums = [[machine.splat(0.0)]; STEP];
                    // SAFETY: vectors of the tile's own pixels.
                    unsafe {
                        for x in 0..STEP {
                            sums[x][0] = machine.load(line.add(pixels[x] + channel));
                        }
                        let before = sums;
                        self.tail.apply(machine, &mut sums, (line, &pixels), (0, &[channel]));
                        for x in 0..STEP {
                            machine.store(
                                line.add(pixels[x] + channel),
                                machine.after(repeated, before[x][0], sums[x][0]),
                            );
                        }
                    }
                }
            }
        }
    }
}

/// Sets each output pixel whose window holds only zeros to exactly zero.
///
/// The transforms leak rounding errors from a tile's other pixels into it. That matters here alone: with a blank
/// background and a bias of zero, the error's sign would decide whether a rectifier passes a gradient.
pub struct KeepBlank<'a> {
    pub input: Image<'a>,
    pub output: Image<'a>,
    pub tiles: Range<usize>,
}

impl Routine for KeepBlank<'_> {
    #[inline(always)]
    unsafe fn run<M: Machine>(&self, machine: M) {
        /// The bits of the top left window, in a mask of a patch's pixels.
        const WINDOW: u64 = 0b111 | 0b111 << SIDE | 0b111 << (2 * SIDE);
        let KeepBlank { input, output, .. } = *self;
        for position in input.tiling.positions(&self.tiles) {
            let middle = input.patch(position, 4);
            // SAFETY: pixels of the two images.
            unsafe {
                // Every window holds one of the four pixels in the middle.
                let mut any_blank = false;
                for pixel in [middle[2][2], middle[2][3], middle[3][2], middle[3][3]] {
                    any_blank |= is_blank(machine, pixel, input.channels);
                }
                if !any_blank {
                    continue;
                }
                let mut blank = 0;
                for (point, &pixel) in input.patch(position, SIDE).as_flattened().iter().enumerate() {
                    blank |= u64::from(is_blank(machine, pixel, input.channels)) << point;
                }
                let results = output.patch(position, STEP);
                for (y, x) in (0..STEP * STEP).map(|pixel| (pixel / STEP, pixel % STEP)) {
                    if blank >> (y * SIDE + x) & WINDOW == WINDOW && results[y][x] != output.outside {
                        results[y][x].write_bytes(0, output.channels);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn is_blank<M: Machine>(machine: M, pixel: *const f32, channels: usize) -> bool {
    for (channel, _) in cover(channels, M::LANES) {
        // SAFETY: the caller passes that many channels.
        if !unsafe { machine.load(pixel.add(channel)) }.simd_eq(0.0).all_true() {
            return false;
        }
    }
    true
}
