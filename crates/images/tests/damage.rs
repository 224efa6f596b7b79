//! Files that are damaged or too large give errors, and what is encoded comes back.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_images::{decode, jpeg, png};
use ringstep_tensor::{Code, DType, Tensor};

fn noise(random: &mut ChaCha8Rng, channels: usize) -> Tensor {
    let shape = [random.random_range(1..20), random.random_range(1..20), channels];
    Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.random::<u8>()))).unwrap()
}

fn bmp(width: i32, height: i32, samples: &[u8]) -> Vec<u8> {
    let fields = [0, 0, 54, 40, width, height, 24 << 16 | 1, 0, 0, 0, 0, 0, 0];
    [b"BM", fields.map(i32::to_le_bytes).as_flattened(), samples].concat()
}

/// A small image in each format.
fn files(random: &mut ChaCha8Rng) -> Vec<Vec<u8>> {
    let image = noise(random, 3);
    let (height, width) = (image.shape()[0] as u16, image.shape()[1] as u16);
    let (mut gif, mut webp) = (Vec::new(), Vec::new());
    let frame = gif::Frame::from_indexed_pixels(width, height, &image.bytes()[..image.count() / 3], None);
    gif::Encoder::new(&mut gif, width, height, &[7; 768]).unwrap().write_frame(&frame).unwrap();
    let encoder = image_webp::WebPEncoder::new(&mut webp);
    encoder.encode(image.bytes(), width.into(), height.into(), image_webp::ColorType::Rgb8).unwrap();
    let as_jpeg = |progressive| jpeg::encode(&image, &jpeg::Encoding { progressive, ..Default::default() }).unwrap();
    vec![as_jpeg(false), as_jpeg(true), png::encode(&image, 6).unwrap(), gif, webp, bmp(4, 2, &[9; 24])]
}

#[test]
fn a_png_gives_back_its_samples() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    for channels in (1..=4).cycle().take(40) {
        let image = noise(random, channels);
        let file = png::encode(&image, random.random_range(0..=9)).unwrap();
        assert_eq!(png::decode(&file, 0, DType::U8).unwrap(), image);
    }
}

#[test]
fn every_format_gives_the_channels_that_are_asked_for() {
    for file in files(&mut ChaCha8Rng::seed_from_u64(1)) {
        for channels in [1, 3, 4] {
            assert_eq!(decode(&file, channels).unwrap().shape()[2], channels);
        }
    }
}

#[test]
fn a_file_that_is_cut_in_half_is_an_error() {
    for file in files(&mut ChaCha8Rng::seed_from_u64(2)) {
        assert_eq!(decode(&file[..file.len() / 2], 3).unwrap_err().code(), Code::InvalidArgument);
    }
}

#[test]
fn changed_bytes_give_an_image_or_an_error() {
    let random = &mut ChaCha8Rng::seed_from_u64(3);
    for file in files(random) {
        for _ in 0..300 {
            let mut damaged = file.clone();
            damaged[random.random_range(0..file.len())] ^= 1 << random.random_range(0..8);
            if let Ok(image) = decode(&damaged, 3) {
                assert_eq!(image.shape()[2..], [3]);
            }
        }
    }
}

#[test]
fn a_header_with_too_many_pixels_is_refused() {
    let [mut jpeg, _, _, mut gif, ..] = <[_; 6]>::try_from(files(&mut ChaCha8Rng::seed_from_u64(4))).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].fill(0x60);
    let frame = 13 + 768 + gif[13 + 768..].iter().position(|&byte| byte == b',').unwrap();
    gif[frame + 5..][..4].fill(0x60);
    let mut png = Vec::new();
    drop(::png::Encoder::new(&mut png, 1 << 15, 1 << 15).write_header().unwrap());
    for file in [jpeg, gif, png, bmp(1 << 20, -1 << 20, &[])] {
        assert_eq!(decode(&file, 3).unwrap_err().code(), Code::ResourceExhausted);
    }
}
