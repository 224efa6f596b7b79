//! Pooling, and the convolutions that cuDNN does not take.

use ringstep_ir::{BinaryOp, Conv, ConvPass, Layout, Pool, PoolPass, Type, Window};
use ringstep_tensor::Shape;

use super::Part;
use super::element::{identity, narrow, wide, widen};
use super::pass::{Pass, Term};
use super::positions::Operand;
use crate::view::View;

/// The pixels of a batch of images, numbered in row-major order, and a window's taps between them.
struct Geometry<'a> {
    window: &'a Window,
    input: &'a Shape,
    output: &'a Shape,
}

impl<'a> Geometry<'a> {
    fn new(part: &mut Part, window: &'a Window, input: &'a Shape, output: &'a Shape) -> Self {
        for (axis, [before, after]) in window.padding.iter().enumerate() {
            part.counts_to(before + input[axis + 1] + after + window.strides[axis]);
        }
        Self { window, input, output }
    }

    /// Runs `body` for each `source` pixel that an output pixel reads, through each `source_tap` or the `only` one.
    fn sources(&self, pixel: &str, only: Option<&str>, body: &str) -> String {
        let along = |start: &str, reach: &str, stride| (format!("{start} * {stride} + {reach}"), "false".into());
        self.follow("source", [self.output, self.input], pixel, only, along, body)
    }

    /// Runs `body` for each `reader` pixel of the output that reads an input pixel, through its `reader_tap`.
    fn readers(&self, pixel: &str, body: &str) -> String {
        let along = |start: &str, reach: &str, stride| {
            (format!("({start} - {reach}) / {stride}"), format!("({start} - {reach}) % {stride} != 0"))
        };
        self.follow("reader", [self.input, self.output], pixel, None, along, body)
    }

    /// `along` gives the coordinate that a tap leads to on one axis, and when it leads to none.
    fn follow(
        &self,
        name: &str,
        [from, to]: [&Shape; 2],
        pixel: &str,
        only: Option<&str>,
        along: impl Fn(&str, &str, usize) -> (String, String),
        body: &str,
    ) -> String {
        let Window { size, strides, dilations, padding } = self.window;
        let rank = size.len();
        let pixels_within = |axis: usize| from[axis + 1..=rank].iter().product::<usize>();
        let (mut text, mut found, mut taps) =
            (String::new(), format!("{pixel} / {}", pixels_within(0)), "0".to_owned());
        for axis in 0..rank {
            let (tap, place, limit) = (format!("{name}_tap{axis}"), format!("{name}{axis}"), to[axis + 1]);
            let start = format!("(I)({pixel} / {} % {})", pixels_within(axis + 1), from[axis + 1]);
            let reach = format!("({tap} * {} - {})", dilations[axis], padding[axis][0]);
            let (coordinate, misses) = along(&start, &reach, strides[axis]);
            let (inner, size) = (size[axis + 1..].iter().product::<usize>(), size[axis]);
            text += &match only {
                Some(only) => format!("{{ const I {tap} = {only} / {inner} % {size};\n"),
                None => format!("for (I {tap} = 0; {tap} < {size}; ++{tap}) {{\n"),
            };
            text += &format!("const I {place} = {coordinate};\n");
            text += &format!("if (!({misses}) && {place} >= 0 && {place} < {limit}) {{\n");
            (found, taps) = (format!("({found}) * {limit} + {place}"), format!("({taps}) * {size} + {tap}"));
        }
        format!("{text}const U {name} = {found}, {name}_tap = {taps};\n{body}\n{}\n", "}}".repeat(rank))
    }
}

/// The channels of the input and of the output, and those of each in one group.
fn channels_of(conv: &Conv) -> [usize; 4] {
    let channels = conv.input[conv.input.rank() - 1];
    [channels, conv.features, channels / conv.groups, conv.features / conv.groups]
}

pub(super) fn conv(part: &mut Part, conv: &Conv, first: &Operand, filter: &Operand, ty: &Type) -> String {
    let ([channels, features, depth, width], dtype) = (channels_of(conv), ty.dtype);
    let (values, weights) = (part.reads(&first.0), part.reads(&filter.0));
    let sum = |terms: usize, value: String, weight: String| {
        let (x, y) = (widen(dtype, &format!("{values}[{value}]")), widen(dtype, &format!("{weights}[{weight}]")));
        format!("for (U term = 0; term < {terms}; ++term) sum = MulAdd({x}, {y}, sum);")
    };
    let taps = if conv.pass == ConvPass::Forward {
        let value = format!("source * {channels} + at % {features} / {width} * {depth} + term");
        let weight = format!("(source_tap * {depth} + term) * {features} + at % {features}");
        let geometry = Geometry::new(part, &conv.window, &conv.input, &ty.shape);
        geometry.sources(&format!("at / {features}"), None, &sum(depth, value, weight))
    } else {
        let feature = format!("at % {channels} / {depth} * {width} + term");
        let weight = format!("(reader_tap * {depth} + at % {depth}) * {features} + {feature}");
        let geometry = Geometry::new(part, &conv.window, &conv.input, &first.1.shape);
        geometry.readers(&format!("at / {channels}"), &sum(width, format!("reader * {features} + {feature}"), weight))
    };
    format!("{} sum = 0;\n{taps}value = {};\n", wide(dtype), narrow(dtype, "sum"))
}

/// A filter's gradient has few elements and long sums, so it is a reduction over the output's pixels.
pub(crate) fn filter_gradient<'a>(conv: &'a Conv, input: &'a Operand, slope: &'a Operand, result: &View) -> Pass<'a> {
    let ([channels, features, depth, width], weights, dtype) = (channels_of(conv), result.count(), result.dtype);
    let product = move |part: &mut Part| {
        let channel = format!("feature / {width} * {depth} + row % {depth}");
        let x = widen(dtype, &format!("{}[source * {channels} + {channel}]", part.reads(&input.0)));
        let y = widen(dtype, &format!("{}[pixel * {features} + feature]", part.reads(&slope.0)));
        let geometry = Geometry::new(part, &conv.window, &conv.input, &slope.1.shape);
        format!(
            "const U pixel = at / {weights}, row = at % {weights} / {features}, feature = at % {features};
value = 0;\n{}",
            geometry.sources("pixel", Some(&format!("row / {depth}")), &format!("value = Mul({x}, {y});"))
        )
    };
    let target = result.with(Layout { offset: 0, axes: [(slope.1.count() / features, 0), (weights, 1)][..].into() });
    Pass {
        count: target.count(),
        terms: vec![Term::Computed(super::element::of_partial_sums(dtype), Box::new(product))],
        stores: Vec::new(),
        folds: vec![(BinaryOp::Add, 0, target)],
    }
}

pub(super) fn pool(part: &mut Part, pool: &Pool, operands: &[Operand], ty: &Type) -> String {
    let (first, last) = (part.reads(&operands[0].0), part.reads(&operands[operands.len() - 1].0));
    let output = &pool.output().expect("the type was inferred");
    let (geometry, dtype) = (Geometry::new(part, &pool.window, &pool.input, output), ty.dtype);
    let (channels, wide) = (output[output.rank() - 1], wide(dtype));
    let pixel = &format!("at / {channels}");
    let [source, reader] = ["source", "reader"].map(|pixel| format!("{pixel} * {channels} + at % {channels}"));
    // The first NaN wins, or else the first maximum.
    let winner_of = |pixel: &str| {
        let contest = format!(
            "const {wide} other = {};
if (winner < 0 || (best == best && !(other <= best))) {{ best = other; winner = {source}; }}",
            widen(dtype, &format!("{first}[{source}]"))
        );
        let start = identity(BinaryOp::Max, dtype);
        format!("I winner = -1;\n{wide} best = {start};\n{}", geometry.sources(pixel, None, &contest))
    };
    let add = |element: &str| format!("sum = Add(sum, {});", widen(dtype, &format!("{last}[{element}]")));
    let taps = match pool.pass {
        PoolPass::Max => return format!("{}value = {};\n", winner_of(pixel), narrow(dtype, "best")),
        PoolPass::MaxPick => return format!("{}value = winner < 0 ? 0 : {last}[winner];\n", winner_of(pixel)),
        PoolPass::Sum => geometry.sources(pixel, None, &add(&source)),
        PoolPass::SumGrad => geometry.readers(pixel, &add(&reader)),
        PoolPass::MaxGrad => {
            geometry.readers(pixel, &format!("{}if (winner == (I)at) {}", winner_of("reader"), add(&reader)))
        }
    };
    format!("{wide} sum = 0;\n{taps}value = {};\n", narrow(dtype, "sum"))
}
