//! Contrast, hue and saturation.

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result, ensure};

use crate::Lowering;
use crate::families::common::{expect_rank, formulas, parts, widened};
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "AdjustContrast(images: T, contrast_factor: float32, min_value: float32, max_value: float32) -> \
         (output: float32) {T: type}",
        |cx| {
            let [images, factor, low, high] = cx.inputs()?;
            expect_rank(low, 0, "min_value").and(expect_rank(high, 0, "max_value"))?;
            cx.output(with_contrast(images.cast(DType::F32), factor)?.min(high).max(low))
        },
    );
    ops.op("AdjustContrastv2(images: T, contrast_factor: float32) -> (output: T) {T: type = float32}", |cx| {
        let [images, factor] = cx.inputs()?;
        cx.output(with_contrast(widened(images), factor)?.cast(images.dtype()))
    });
    ops.op("AdjustHue(images: T, delta: float32) -> (output: T) {T: type = float32}", |cx| {
        adjust(cx, |colour, delta| {
            let hue = colour.hue + delta;
            Colour { hue: hue - hue.floor(), ..colour }
        })
    });
    ops.op("AdjustSaturation(images: T, scale: float32) -> (output: T) {T: type = float32}", |cx| {
        adjust(cx, |colour, scale| Colour {
            chroma: (colour.saturation() * scale).max(0.0).min(1.0) * colour.value,
            ..colour
        })
    });
    formulas!(ops, "(images: T) -> (output: T) {T: type = float32}", |cx, [x]| {
        RGBToHSV => {
            let colour = Colour::of(channels(x)?);
            Expr::concat(&[colour.hue, colour.saturation(), colour.value], x.rank() - 1)?.cast(x.dtype())
        },
        HSVToRGB => {
            let [hue, saturation, value] = channels(x)?;
            Colour { hue, chroma: saturation * value, value }.rgb()?.cast(x.dtype())
        },
    });
}

fn with_contrast<'b>(images: Expr<'b>, factor: Expr<'b>) -> Result<Expr<'b>> {
    ensure!(images.rank() >= 3, "expected images but got the shape {}", images.shape());
    expect_rank(factor, 0, "contrast_factor")?;
    let mean = images.mean(&[images.rank() - 3, images.rank() - 2])?;
    Ok((images - mean) * factor + mean)
}

fn channels(pixels: Expr<'_>) -> Result<[Expr<'_>; 3]> {
    ensure!(pixels.shape().last() == Some(&3), "expected 3 channels but got the shape {}", pixels.shape());
    parts(widened(pixels))
}

/// Pixels by their hue from 0 to 1, their largest channel, and how far below that the smallest is.
#[derive(Clone, Copy)]
struct Colour<'b> {
    hue: Expr<'b>,
    chroma: Expr<'b>,
    value: Expr<'b>,
}

impl<'b> Colour<'b> {
    fn of([red, green, blue]: [Expr<'b>; 3]) -> Self {
        let value = red.max(green).max(blue);
        let chroma = value - red.min(green).min(blue);
        let sixth = (1.0 / 6.0) / chroma.when(chroma.greater(0.0), 1.0);
        let not_red = (sixth * (blue - red) + 2.0 / 6.0).when(green.equal(value), sixth * (red - green) + 4.0 / 6.0);
        let hue = (sixth * (green - blue)).when(red.equal(value), not_red).when(chroma.greater(0.0), 0.0);
        Self { hue: (hue + 1.0).when(hue.less(0.0), hue), chroma, value }
    }

    fn saturation(self) -> Expr<'b> {
        let is_lit = self.value.greater(0.0);
        (self.chroma / self.value.when(is_lit, 1.0)).when(is_lit, 0.0)
    }

    fn rgb(self) -> Result<Expr<'b>> {
        let distance = |centre: f64| (self.hue * 6.0 - centre).abs();
        let lacking = [2.0 - distance(3.0), distance(2.0) - 1.0, distance(4.0) - 1.0];
        Expr::concat(&lacking.map(|share| self.value - self.chroma * share.max(0.0).min(1.0)), self.hue.rank() - 1)
    }
}

fn adjust<'b>(cx: &mut Lowering<'_, 'b>, change: impl Fn(Colour<'b>, Expr<'b>) -> Colour<'b>) -> Result<()> {
    let [images, amount] = cx.inputs()?;
    ensure!(images.rank() >= 3, "expected images but got the shape {}", images.shape());
    expect_rank(amount, 0, "the amount")?;
    cx.output(change(Colour::of(channels(images)?), amount).rgb()?.cast(images.dtype()))
}
