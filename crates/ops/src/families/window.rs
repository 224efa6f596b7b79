//! The attributes that describe a sliding window and where the channels are.

use ringstep_ir::{Expr, Window};
use ringstep_tensor::{Dims, Result, Shape, bail, ensure};

use super::common::natural;
use crate::Lowering;

impl Lowering<'_, '_> {
    /// Whether the `data_format` attribute, if there is one, puts the channels right after the batch.
    pub(super) fn channels_first(&self) -> Result<bool> {
        match self.attr_or("data_format", String::from("NHWC"))?.as_str() {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => Ok(false),
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => Ok(true),
            other => bail!(Unimplemented, "data_format = '{other}' is not supported"),
        }
    }
}

/// The axes of an op's images. Primitives want `[batch, spatial.., channels]`.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub rank: usize,
    /// The axis of the channels.
    pub channels: usize,
}

impl Format {
    pub fn new(cx: &Lowering, spatial: usize) -> Result<Self> {
        Ok(Self { rank: spatial + 2, channels: if cx.channels_first()? { 1 } else { spatial + 1 } })
    }

    /// A list with one entry per axis, with the channels' entry moved last.
    pub fn arrange<T: Copy + std::fmt::Debug>(self, entries: &[T], what: &str) -> Result<Vec<T>> {
        ensure!(entries.len() == self.rank, "{what} must have {} axes, not {entries:?}", self.rank);
        Ok([&entries[..self.channels], &entries[self.channels + 1..], &[entries[self.channels]]].concat())
    }

    /// An input with its channels last.
    pub fn input<'b>(self, cx: &mut Lowering<'_, 'b>, index: usize) -> Result<Expr<'b>> {
        let x = cx.input(index)?;
        ensure!(x.rank() == self.rank, "input {index} must have rank {}, not the shape {}", self.rank, x.shape());
        x.move_axis(self.channels, self.rank - 1)
    }

    /// Outputs images whose channels are last in the op's own format.
    pub fn output<'b>(self, cx: &mut Lowering<'_, 'b>, images: Expr<'b>) -> Result<()> {
        cx.output(images.move_axis(self.rank - 1, self.channels)?)
    }

    /// The spatial entries of a list whose others must be `neutral`.
    fn spatial<T: Copy + PartialEq + std::fmt::Debug>(self, entries: &[T], neutral: T, name: &str) -> Result<Vec<T>> {
        let arranged = self.arrange(entries, name)?;
        if [arranged[0], arranged[self.rank - 1]] != [neutral; 2] {
            bail!(Unimplemented, "{name} = {entries:?} acts across examples or channels, which is not supported");
        }
        Ok(arranged[1..self.rank - 1].to_vec())
    }

    /// The spatial entries of window sizes, strides or dilations.
    pub fn steps(self, entries: &[i64], name: &str) -> Result<Dims> {
        ensure!(entries.iter().all(|&entry| entry > 0), "{name} must be positive, not {entries:?}");
        Ok(self.spatial(entries, 1, name)?.into_iter().map(|entry| entry as usize).collect())
    }

    /// The window over channels-last images of this shape, with the op's dilations and padding.
    pub fn window(self, cx: &Lowering, images: &Shape, size: Dims, strides: &[i64]) -> Result<Window> {
        let name = if cx.attrs().find("rates").is_some() { "rates" } else { "dilations" };
        let dilations = Some(cx.attr_or(name, Vec::new())?).filter(|given| !given.is_empty());
        let dilations = self.steps(&dilations.unwrap_or(vec![1; self.rank]), name)?;
        let strides = self.steps(strides, "strides")?;
        let same = |axis: usize| {
            let reach = size[axis].saturating_sub(1).saturating_mul(dilations[axis]).saturating_add(1);
            let last_start = images[axis + 1].div_ceil(strides[axis]).saturating_sub(1) * strides[axis];
            let total = last_start.saturating_add(reach).saturating_sub(images[axis + 1].max(1));
            [total / 2, total - total / 2]
        };
        let padding = match cx
            .choice("padding", &[("VALID", Padding::Valid), ("SAME", Padding::Same), ("EXPLICIT", Padding::Explicit)])?
        {
            Padding::Valid => vec![[0, 0]; self.rank - 2],
            Padding::Same => (0..self.rank - 2).map(same).collect(),
            Padding::Explicit => self.explicit_padding(&cx.attr::<Vec<i64>>("explicit_paddings")?)?,
        };
        Ok(Window { size, strides, dilations, padding })
    }

    fn explicit_padding(self, amounts: &[i64]) -> Result<Vec<[usize; 2]>> {
        let amounts = amounts.iter().map(|&amount| natural(amount, "padding")).collect::<Result<Vec<_>>>()?;
        ensure!(amounts.len() == 2 * self.rank, "explicit_paddings must have two entries per axis, not {amounts:?}");
        let pairs: Vec<_> = amounts.chunks(2).map(|pair| [pair[0], pair[1]]).collect();
        self.spatial(&pairs, [0, 0], "explicit_paddings")
    }
}

#[derive(Clone, Copy)]
enum Padding {
    Valid,
    Same,
    Explicit,
}
