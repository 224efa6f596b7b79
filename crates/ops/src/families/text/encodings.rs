//! Strings as encodings of code points, of bytes and of tensors.

use ringstep_format::proto::{Message, TensorProto};
use ringstep_tensor::{DType, Result, Tensor, ensure, error};
use ringstep_text::codec;
use ringstep_text::unicode::{self, Encoding, OnError};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{expect_rank, natural};
use crate::families::ragged::Splits;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op(
        "UnicodeDecode(input: string) -> (row_splits: Tsplits, char_values: int32) {input_encoding: string, \
         errors: string = 'replace', replacement_char: int = 65533, replace_control_characters: bool = false, \
         Tsplits: type = int64}",
        |cx| decode(cx, false),
    );
    op(
        "UnicodeDecodeWithOffsets(input: string) -> (row_splits: Tsplits, char_values: int32, \
         char_to_byte_starts: int64) {input_encoding: string, errors: string = 'replace', \
         replacement_char: int = 65533, replace_control_characters: bool = false, Tsplits: type = int64}",
        |cx| decode(cx, true),
    );
    op(
        "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> (output: string) {errors: string = 'replace', \
         output_encoding: string, replacement_char: int = 65533, Tsplits: type = int64}",
        |cx| {
            expect_rank(cx.input(0)?, 1, "the values")?;
            let (codes, splits, encoding, on_error) =
                (cx.known(0)?, Splits::input(cx, 1)?, output_encoding(cx)?, on_error(cx)?);
            splits.check_total(codes.count())?;
            let texts = splits.rows().map(|row| encoding.encode(&codes.values()?[row], on_error).map(Into::into));
            cx.output_constant(Tensor::from_strings([texts.len()], texts.collect::<Result<_>>()?)?)
        },
    );
    op(
        "UnicodeTranscode(input: string) -> (output: string) {input_encoding: string, output_encoding: string, \
         errors: string = 'replace', replacement_char: int = 65533, replace_control_characters: bool = false}",
        |cx| {
            let ((from, on_error, refuses_controls), to) = (decoding(cx)?, output_encoding(cx)?);
            cx.map_strings(|text| {
                let mut out = Vec::with_capacity(text.len());
                from.decode(text, on_error, refuses_controls, |code, _| to.append(code, &mut out)).map(|()| out)
            })
        },
    );
    op("UnicodeScript(input: int32) -> (output: int32)", |cx| {
        let codes = cx.known(0)?;
        cx.output_constant(Tensor::new(codes.shape(), &unicode::scripts(codes.values()?))?)
    });
    op("EncodeBase64(input: string) -> (output: string) {pad: bool = false}", |cx| {
        let pads = cx.attr("pad")?;
        cx.map_strings(|bytes| Ok(codec::to_base64(bytes, pads)))
    });
    op("DecodeBase64(input: string) -> (output: string)", |cx| cx.map_strings(codec::from_base64));
    op("DecodeCompressed(bytes: string) -> (output: string) {compression_type: string = ''}", |cx| {
        let kinds = [("", None), ("ZLIB", Some(false)), ("GZIP", Some(true))];
        let (input, Some(is_gzip)) = (cx.known(0)?, cx.choice("compression_type", &kinds)?) else {
            return cx.forward(0);
        };
        cx.output_constant(Tensor::from_strings(input.shape(), codec::inflated(input.strings()?, is_gzip)?)?)
    });
    op("DecodeRaw(bytes: string) -> (output: out_type) {out_type: type, little_endian: bool = true}", |cx| {
        let input = cx.known(0)?;
        let length = input.strings()?.first().map_or(0, |text| text.len());
        ensure!(input.strings()?.iter().all(|bytes| bytes.len() == length), "the strings must be equally long");
        decode_raw(cx, length)
    });
    op(
        "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> (output: out_type) {out_type: type, \
         little_endian: bool = true}",
        |cx| {
            let length = natural(cx.int(1)?, "fixed_length")?;
            ensure!(length > 0, "fixed_length cannot be 0");
            decode_raw(cx, length)
        },
    );
    op("SerializeTensor(tensor: T) -> (serialized: string) {T: type}", |cx| {
        let serialized = TensorProto::from_tensor(&cx.known(0)?).encode_to_vec();
        cx.output_constant(Tensor::string(serialized))
    });
    op("ParseTensor(serialized: string) -> (output: out_type) {out_type: type}", |cx| {
        expect_rank(cx.input(0)?, 0, "the input")?;
        let tensor = parse_tensor(&cx.string(0)?)?;
        cx.output_constant(tensor)
    });
}

pub(in crate::families) fn parse_tensor(bytes: &[u8]) -> Result<Tensor> {
    TensorProto::decode(bytes).map_err(|_| error!(InvalidArgument, "it is not a serialized tensor"))?.to_tensor()
}

fn on_error(cx: &Lowering) -> Result<OnError> {
    let replacement = cx.attr::<i64>("replacement_char")?;
    ensure!((0..=char::MAX as i64).contains(&replacement), "replacement_char cannot be {replacement}");
    cx.choice(
        "errors",
        &[("strict", OnError::Fail), ("ignore", OnError::Skip), ("replace", OnError::Put(replacement as i32))],
    )
}

fn decoding(cx: &Lowering) -> Result<(Encoding, OnError, bool)> {
    Ok((Encoding::named(&cx.attr::<String>("input_encoding")?)?, on_error(cx)?, cx.attr("replace_control_characters")?))
}

fn output_encoding(cx: &Lowering) -> Result<Encoding> {
    Encoding::named(cx.choice("output_encoding", &["UTF-8", "UTF-16-BE", "UTF-32-BE"].map(|name| (name, name)))?)
}

fn decode(cx: &mut Lowering, gives_offsets: bool) -> Result<()> {
    let ((encoding, on_error, refuses_controls), input) = (decoding(cx)?, cx.known(0)?);
    let (mut codes, mut offsets, mut splits) = (Vec::new(), Vec::new(), vec![0]);
    for text in input.strings()? {
        encoding.decode(text, on_error, refuses_controls, |code, at| {
            codes.push(code);
            offsets.extend(gives_offsets.then_some(at as i64));
        })?;
        splits.push(codes.len());
    }
    Splits(splits).output(cx)?;
    cx.output_constant(Tensor::vector(&codes))?;
    if gives_offsets { cx.output_constant(Tensor::vector(&offsets)) } else { Ok(()) }
}

/// Reads `length` bytes of each string, with zeros after its end.
fn decode_raw(cx: &mut Lowering, length: usize) -> Result<()> {
    let (input, dtype, is_little) = (cx.known(0)?, cx.attr::<DType>("out_type")?, cx.attr::<bool>("little_endian")?);
    ensure!(dtype.is_plain() && length.is_multiple_of(dtype.size()), "{length} bytes do not make elements of {dtype}");
    let shape = [&input.shape()[..], &[length / dtype.size()]].concat();
    cx.output_constant(Tensor::filled_by(dtype, shape.into(), |bytes| {
        for (row, text) in bytes.chunks_exact_mut(length.max(1)).zip(input.strings()?) {
            let given = text.len().min(length);
            row[..given].copy_from_slice(&text[..given]);
        }
        if !is_little {
            bytes.chunks_exact_mut(dtype.size() >> u8::from(dtype.is_complex())).for_each(<[u8]>::reverse);
        }
        Ok(())
    })?)
}
