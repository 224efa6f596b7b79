//! Base64 and compression.

use std::io::Read;

use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, URL_SAFE, URL_SAFE_NO_PAD};
use base64::engine::{DecodePaddingMode, Engine};
use ringstep_tensor::{ByteString, Result, error};

use crate::{MAX_BYTES, check_size, quoted};

/// In the alphabet that is safe in URLs.
pub fn to_base64(bytes: &[u8], pads: bool) -> Vec<u8> {
    if pads { URL_SAFE.encode(bytes) } else { URL_SAFE_NO_PAD.encode(bytes) }.into_bytes()
}

/// From the alphabet that is safe in URLs, with or without padding.
pub fn from_base64(text: &[u8]) -> Result<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const ENGINE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, LENIENT);
    ENGINE.decode(text).map_err(|cause| error!(InvalidArgument, "{} is not web-safe base64: {cause}", quoted(text)))
}

/// Inflates streams of gzip, or else of zlib.
pub fn inflated(streams: &[ByteString], is_gzip: bool) -> Result<Vec<ByteString>> {
    let mut total = 0;
    let inflate = |stream: &ByteString| {
        let (mut out, room) = (Vec::new(), (MAX_BYTES - total) as u64 + 1);
        match is_gzip {
            true => flate2::bufread::MultiGzDecoder::new(&stream[..]).take(room).read_to_end(&mut out),
            false => flate2::bufread::ZlibDecoder::new(&stream[..]).take(room).read_to_end(&mut out),
        }
        .map_err(|cause| error!(DataLoss, "a string cannot be decompressed: {cause}"))?;
        total += out.len();
        check_size(0, total).map(|()| out.into())
    };
    streams.iter().map(inflate).collect()
}
