//! What a kernel is asked to compute. No size is ever 0.
//!
//! Images are contiguous and channels-last. Their spatial axes are (depth, height, width); one- and two-dimensional
//! problems have leading sizes of 1.

/// A batch of products of an `m` by `k` and a `k` by `n` matrix. The output is contiguous: `[batch.., m, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatMulSpec {
    /// Sizes of the batch axes.
    pub batch: Vec<usize>,
    /// Rows of the output.
    pub m: usize,
    /// Columns of the output.
    pub n: usize,
    /// Length of the contraction.
    pub k: usize,
    /// Element strides of the first operand: batch axes, row, column. A stride of 0 broadcasts.
    pub lhs_strides: Vec<usize>,
    /// The same for the second operand.
    pub rhs_strides: Vec<usize>,
    /// Whether most runs will be given the second operand [packed](crate::Extras::packed).
    pub rhs_is_steady: bool,
}

/// How a window slides over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Taps along each axis.
    pub size: [usize; 3],
    /// Distance between neighbouring windows.
    pub strides: [usize; 3],
    /// Distance between neighbouring taps.
    pub dilations: [usize; 3],
    /// Padding before each axis. The padding after it follows from the output's size.
    pub padding: [usize; 3],
}

/// Which of a convolution's three arrays is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvPass {
    /// From (input, filter), the output.
    Forward,
    /// From (output gradient, filter), the input's gradient.
    InputGrad,
    /// From (input, output gradient), the filter's gradient.
    FilterGrad,
}

/// A convolution with a filter of shape `[depth, height, width, in_channels / groups, out_channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvSpec {
    /// What to compute. The other fields always describe the forward pass.
    pub pass: ConvPass,
    /// Number of images.
    pub batch: usize,
    /// Spatial size of the input.
    pub input: [usize; 3],
    /// Spatial size of the output.
    pub output: [usize; 3],
    /// Channels of the input.
    pub in_channels: usize,
    /// Channels of the output.
    pub out_channels: usize,
    /// Independent groups of channels; `in_channels` of them make a depthwise convolution.
    pub groups: usize,
    /// The filter's geometry.
    pub window: Window,
    /// Whether most runs will be given the filter [packed](crate::Extras::packed).
    pub filter_is_steady: bool,
}

/// What pooling computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolPass {
    /// From (input), each window's maximum, or NaN if it holds one.
    Max,
    /// From (input), each window's sum. Padding adds nothing.
    Sum,
    /// From (input, output gradient), the input's gradient. It goes to each window's first maximum in row-major order.
    MaxGrad,
    /// From (output gradient), the input's gradient.
    SumGrad,
}

/// Pooling over each channel by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolSpec {
    /// What to compute. The other fields always describe the forward pass.
    pub pass: PoolPass,
    /// Number of images.
    pub batch: usize,
    /// Spatial size of the input.
    pub input: [usize; 3],
    /// Spatial size of the output.
    pub output: [usize; 3],
    /// Channels of both.
    pub channels: usize,
    /// The window's geometry.
    pub window: Window,
}
