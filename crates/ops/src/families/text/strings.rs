//! Cutting, joining, measuring and rewriting strings.

use ringstep_ir::Expr;
use ringstep_tensor::{Bool, ByteString, DType, Result, Shape, Tensor, ensure};
use ringstep_text::pattern::Pattern;
use ringstep_text::tokens::{self, NGrams, Rows};
use ringstep_text::{check_size, stripped, unicode};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{distinct_axes, expect_rank, expect_same_shape, natural};
use crate::families::ragged::{Splits, as_coordinates};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare_for(DType::String, "Add(x: T, y: T) -> (z: T) {T: type}", Host(add));
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op("StringLower(input: string) -> (output: string) {encoding: string = ''}", |cx| {
        change_case(cx, <[u8]>::to_ascii_lowercase, str::to_lowercase)
    });
    op("StringUpper(input: string) -> (output: string) {encoding: string = ''}", |cx| {
        change_case(cx, <[u8]>::to_ascii_uppercase, str::to_uppercase)
    });
    op("StringStrip(input: string) -> (output: string)", |cx| {
        cx.map_strings(|text| Ok(ByteString::from(stripped(text))))
    });
    op("StringLength(input: string) -> (output: int32) {unit: string = 'BYTE'}", |cx| match counts_characters(cx)? {
        true => cx.measure_strings(|text| Ok(text.iter().filter(|&&byte| unicode::is_start(byte)).count() as i32)),
        false => cx.measure_strings(|text| Ok(text.len() as i32)),
    });
    op("Substr(input: string, pos: T, len: T) -> (output: string) {T: type, unit: string = 'BYTE'}", substrings);
    op(
        "StringSplit(input: string, delimiter: string) -> (indices: int64, values: string, shape: int64) \
         {skip_empty: bool = true}",
        |cx| {
            let (delimiters, skips_empty) = (cx.string(1)?, cx.attr("skip_empty")?);
            split(cx, |texts| tokens::split_at_any(texts, &delimiters, skips_empty))
        },
    );
    op(
        "StringSplitV2(input: string, sep: string) -> (indices: int64, values: string, shape: int64) \
         {maxsplit: int = -1}",
        |cx| {
            let (separator, cuts) = (cx.string(1)?, cx.attr::<i64>("maxsplit")?);
            split(cx, |texts| tokens::split(texts, &separator, cuts.try_into().unwrap_or(usize::MAX)))
        },
    );
    op(
        "StringNGrams(data: string, data_splits: Tsplits) -> (ngrams: string, ngrams_splits: Tsplits) \
         {separator: string, ngram_widths: list(int), left_pad: string, right_pad: string, pad_width: int, \
         preserve_short_sequences: bool, Tsplits: type = int64}",
        ngrams,
    );
    op("StringJoin(inputs: N*string) -> (output: string) {N: int, separator: string = ''}", |cx| {
        let parts = cx.input_list(0..cx.input_count())?;
        let shape = parts.iter().map(|part| part.shape()).find(|shape| shape.rank() > 0).unwrap_or_default();
        ensure!(parts.iter().all(|part| part.rank() == 0 || part.shape() == shape), "the shapes must be the same");
        join_inputs(cx, shape, &cx.bytes_attr("separator")?)
    });
    op(
        "ReduceJoin(inputs: string, reduction_indices: int32) -> (output: string) {keep_dims: bool = false, \
         separator: string = ''}",
        reduce_join,
    );
    op(
        "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: string) \
         {separator: string = '', Tindices: type, Tnumsegments: type = int32}",
        join_segments,
    );
    op(
        "RegexReplace(input: string, pattern: string, rewrite: string) -> (output: string) \
         {replace_global: bool = true}",
        |cx| {
            let (pattern, rewrite) = (cx.string(1)?, cx.string(2)?);
            replace(cx, &pattern, &rewrite)
        },
    );
    op(
        "StaticRegexReplace(input: string) -> (output: string) {pattern: string, rewrite: string, \
         replace_global: bool = true}",
        |cx| replace(cx, &cx.bytes_attr("pattern")?, &cx.bytes_attr("rewrite")?),
    );
    op("RegexFullMatch(input: string, pattern: string) -> (output: bool)", |cx| {
        cx.string(1).and_then(|pattern| full_match(cx, &pattern))
    });
    op("StaticRegexFullMatch(input: string) -> (output: bool) {pattern: string}", |cx| {
        full_match(cx, &cx.bytes_attr("pattern")?)
    });
}

fn change_case(cx: &mut Lowering, of_ascii: fn(&[u8]) -> Vec<u8>, of_unicode: fn(&str) -> String) -> Result<()> {
    let is_unicode = cx.choice("encoding", &[("", false), ("utf-8", true)])?;
    cx.map_strings(|text| match is_unicode && !text.is_ascii() {
        true => Ok(of_unicode(&String::from_utf8_lossy(text)).into_bytes()),
        false => Ok(of_ascii(text)),
    })
}

fn counts_characters(cx: &Lowering) -> Result<bool> {
    cx.choice("unit", &[("BYTE", false), ("UTF8_CHAR", true)])
}

/// For each element of `shape`, the position in `input` of the one that is broadcast to it.
fn sources(input: Expr, shape: &Shape) -> Result<impl Fn(usize) -> usize + use<>> {
    check_size(shape.count(), 0)?;
    let (step, is_regular) = (usize::from(input.count() > 1), [1, shape.count()].contains(&input.count()));
    let listed = if is_regular { Vec::new() } else { values(positions(input)?.broadcast_to(shape)?)? };
    Ok(move |at: usize| listed.get(at).map_or(at * step, |&source| source as usize))
}

fn positions(like: Expr<'_>) -> Result<Expr<'_>> {
    like.builder().constant(Tensor::vector(&Vec::from_iter(0..like.count() as i64))).reshape(like.shape())
}

fn values(constant: Expr) -> Result<Vec<i64>> {
    constant.known()?.map_or(Ok(Vec::new()), |tensor| tensor.to_vec())
}

fn substrings(cx: &mut Lowering) -> Result<()> {
    let ([input, first, length], by_character) = (cx.inputs()?, counts_characters(cx)?);
    expect_same_shape(first, length)?;
    let shape = input.shape().broadcast(&first.shape())?;
    let (text_at, bounds_at) = (sources(input, &shape)?, sources(first, &shape)?);
    let (texts, firsts, lengths) = (cx.known(0)?, cx.ints(1)?, cx.ints(2)?);
    let texts = texts.strings()?;
    let part =
        |at| unicode::substring(&texts[text_at(at)], firsts[bounds_at(at)], lengths[bounds_at(at)], by_character);
    // Only a text that is broadcast can give more than it holds.
    if shape.count() > texts.len() {
        (0..shape.count()).try_fold(0, |bytes, at| {
            let bytes = bytes + part(at)?.len();
            check_size(0, bytes).map(|()| bytes)
        })?;
    }
    cx.output_strings(&shape, |at| part(at).map(ByteString::from))
}

fn split(cx: &mut Lowering, cut: impl FnOnce(&[ByteString]) -> Rows) -> Result<()> {
    expect_rank(cx.input(0)?, 1, "the input")?;
    let (tokens, splits) = cut(cx.known(0)?.strings()?).into_parts()?;
    let [indices, shape] = as_coordinates(&[&splits])?;
    [indices, tokens, shape].into_iter().try_for_each(|part| cx.output_constant(part))
}

fn ngrams(cx: &mut Lowering) -> Result<()> {
    let (tokens, splits) = (cx.known(0)?, Splits::input(cx, 1)?);
    splits.check_total(tokens.count())?;
    let ngrams = NGrams {
        widths: cx.attr("ngram_widths")?,
        separator: &cx.bytes_attr("separator")?,
        pads: [&cx.bytes_attr("left_pad")?, &cx.bytes_attr("right_pad")?],
        padding: (cx.attr::<i64>("pad_width")? as usize).min(i32::MAX as usize),
        keeps_short_rows: cx.attr("preserve_short_sequences")?,
    };
    let (ngrams, splits) = ngrams.of(tokens.strings()?, &splits.0)?.into_parts()?;
    cx.output_constant(ngrams)?;
    Splits(splits).output(cx)
}

fn add(cx: &mut Lowering) -> Result<()> {
    let [x, y] = cx.inputs()?;
    join_inputs(cx, x.shape().broadcast(&y.shape())?, b"")
}

/// Joins the inputs element by element, each broadcast to `shape`.
fn join_inputs(cx: &mut Lowering, shape: Shape, separator: &[u8]) -> Result<()> {
    let tensors = cx.known_list(0..cx.input_count())?;
    check_size(shape.count().saturating_mul(tensors.len()), 0)?;
    let mut parts = Vec::new();
    for (index, tensor) in tensors.iter().enumerate() {
        parts.push((tensor.strings()?, sources(cx.input(index)?, &shape)?));
    }
    let row = |at: usize| parts.iter().map(move |(texts, sources)| &texts[sources(at)][..]);
    output_joined(cx, shape, row, separator)
}

fn output_joined<'a, Parts: Iterator<Item = &'a [u8]> + Clone>(
    cx: &mut Lowering,
    shape: Shape,
    parts: impl Fn(usize) -> Parts + Sync,
    separator: &[u8],
) -> Result<()> {
    let rows = 0..shape.count();
    check_size(rows.len(), 0)?;
    check_size(0, rows.flat_map(&parts).map(|part| part.len() + separator.len()).sum())?;
    cx.output_strings(&shape, |row| Ok(ByteString::joined(parts(row), separator)))
}

/// The first axis that is listed is joined first, so it changes fastest.
fn reduce_join(cx: &mut Lowering) -> Result<()> {
    let (input, tensor, keeps) = (cx.input(0)?, cx.known(0)?, cx.attr::<bool>("keep_dims")?);
    let (axes, sizes) = (distinct_axes(&cx.ints(1)?, input.rank())?, input.shape());
    let kept = (0..sizes.rank()).filter(|axis| !axes.contains(axis));
    let order = values(positions(input)?.transpose(&Vec::from_iter(kept.chain(axes.iter().rev().copied())))?)?;
    let size = |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(sizes[axis]) };
    let (texts, each) = (tensor.strings()?, axes.iter().map(|&axis| sizes[axis]).product::<usize>());
    let row = |row: usize| order[row * each..][..each].iter().map(|&at| &texts[at as usize][..]);
    output_joined(cx, (0..sizes.rank()).filter_map(size).collect(), row, &cx.bytes_attr("separator")?)
}

fn join_segments(cx: &mut Lowering) -> Result<()> {
    let (input, ids, count) = (cx.known(0)?, cx.input(1)?, natural(cx.int(2)?, "num_segments")?);
    ensure!(
        input.shape().starts_with(&ids.shape()),
        "segment ids of shape {} do not fit {}",
        ids.shape(),
        input.shape()
    );
    cx.checked_indices(ids, count, "segment id")?;
    let (row, texts) = (Shape::from(&input.shape()[ids.rank()..]), input.strings()?);
    let (shape, width, ids) = (Shape::from([&[count], &row[..]].concat()), row.count(), cx.ints(1)?);
    shape.check()?;
    let mut order = Vec::from_iter(0..ids.len());
    order.sort_by_key(|&at| ids[at]);
    let parts = |at: usize| {
        let [start, end] = [0, 1].map(|more| order.partition_point(|&row| (ids[row] as usize) < at / width + more));
        // No separator follows the empty strings at the start.
        order[start..end].iter().map(move |row| &texts[row * width + at % width][..]).skip_while(|text| text.is_empty())
    };
    output_joined(cx, shape, parts, &cx.bytes_attr("separator")?)
}

fn replace(cx: &mut Lowering, pattern: &[u8], rewrite: &[u8]) -> Result<()> {
    let input = cx.known(0)?;
    let replaced = Pattern::compiled(pattern, false)?.replace(input.strings()?, rewrite, cx.attr("replace_global")?)?;
    cx.output_constant(Tensor::from_strings(input.shape(), replaced)?)
}

fn full_match(cx: &mut Lowering, pattern: &[u8]) -> Result<()> {
    let pattern = Pattern::compiled(pattern, true)?;
    cx.measure_strings(|text| Ok(Bool::from(pattern.matches(text))))
}
