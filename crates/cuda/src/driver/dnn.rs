//! Convolutions by cuDNN.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cudnn::sys::cudnnDataType_t::*;
use cudarc::cudnn::sys::cudnnMathType_t::*;
use cudarc::cudnn::sys::{self, cudnnStatus_t};
use ringstep_ir::ConvPass;
use ringstep_tensor::{DType, Result, bail};

use super::stream::Stream;
use super::{Card, Handle, missing, one_and_zero};
use crate::plan::Convolution;

const MAX_WORKSPACE: usize = 1 << 30;
/// Each pass has at most eight algorithms, and each may be listed for two kinds of arithmetic.
const CANDIDATES: usize = 16;

fn check(status: cudnnStatus_t) -> Result<()> {
    use cudnnStatus_t::*;
    match status {
        CUDNN_STATUS_SUCCESS => Ok(()),
        CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => {
            bail!(ResourceExhausted, "the GPU has too little memory for cuDNN")
        }
        CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED => {
            Err(missing("all of cuDNN", "a libcudnn_*.so.9", "nvidia-cudnn-cu12"))
        }
        _ => bail!(Internal, "cuDNN failed: {status:?}"),
    }
}

/// cuDNN numbers its reasons for declining from 3000 on.
fn declines(status: cudnnStatus_t) -> bool {
    status as u32 / 1000 == cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED as u32 / 1000
}

/// cuDNN on one stream.
pub(crate) struct Dnn {
    card: &'static Card,
    handle: Handle<sys::cudnnHandle_t>,
}

#[derive(Clone, Copy)]
enum Algorithm {
    Forward(sys::cudnnConvolutionFwdAlgo_t),
    InputGrad(sys::cudnnConvolutionBwdDataAlgo_t),
    FilterGrad(sys::cudnnConvolutionBwdFilterAlgo_t),
}

struct Descriptors {
    input: Handle<sys::cudnnTensorDescriptor_t>,
    filter: Handle<sys::cudnnFilterDescriptor_t>,
    output: Handle<sys::cudnnTensorDescriptor_t>,
    window: Handle<sys::cudnnConvolutionDescriptor_t>,
}

/// A convolution with the first deterministic algorithm of the library's heuristics, the same at every start.
pub(crate) struct PreparedConvolution {
    descriptors: Descriptors,
    algorithm: Algorithm,
    is_double: bool,
    pub workspace: usize,
}

impl Descriptors {
    fn new(convolution: &Convolution) -> Result<Self> {
        let Convolution { sizes: [input, filter, output], padding, strides, dilations, .. } = convolution;
        // Left to itself, cuDNN rounds float32 factors to TF32.
        let (data, sums, math) = match convolution.dtype {
            DType::F64 => (CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
            DType::F16 => (CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::BF16 => (CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            _ if convolution.may_use_tf32 => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_DEFAULT_MATH),
            _ => (CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH),
        };
        let (order, rank) = (sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC, input.len() as i32);
        let (mode, [padding, strides, dilations]) =
            (sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION, [padding, strides, dilations].map(|it| it.as_ptr()));
        let mut made = Self {
            input: Handle(null_mut()),
            filter: Handle(null_mut()),
            output: Handle(null_mut()),
            window: Handle(null_mut()),
        };
        // SAFETY: each array has as many numbers as its call is told, and is copied.
        unsafe {
            for (Handle(tensor), sizes) in [(&mut made.input, input), (&mut made.output, output)] {
                check(sys::cudnnCreateTensorDescriptor(tensor))?;
                check(sys::cudnnSetTensorNdDescriptor(
                    *tensor,
                    data,
                    rank,
                    sizes.as_ptr(),
                    channels_last(sizes).as_ptr(),
                ))?;
            }
            check(sys::cudnnCreateFilterDescriptor(&mut made.filter.0))?;
            check(sys::cudnnSetFilterNdDescriptor(made.filter.0, data, order, rank, filter.as_ptr()))?;
            check(sys::cudnnCreateConvolutionDescriptor(&mut made.window.0))?;
            check(sys::cudnnSetConvolutionNdDescriptor(
                made.window.0,
                rank - 2,
                padding,
                strides,
                dilations,
                mode,
                sums,
            ))?;
            check(sys::cudnnSetConvolutionGroupCount(made.window.0, convolution.groups))?;
            check(sys::cudnnSetConvolutionMathType(made.window.0, math))?;
        }
        Ok(made)
    }
}

/// The strides of a tensor whose second axis lies innermost.
fn channels_last(sizes: &[i32]) -> Vec<i32> {
    let stride =
        |axis: usize| if axis == 1 { 1 } else { sizes[1] * sizes[(axis + 1).max(2)..].iter().product::<i32>() };
    (0..sizes.len()).map(stride).collect()
}

impl Dnn {
    pub fn new(card: &'static Card, stream: &Stream) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: loading it runs only its own initializers, and the stream outlives every call.
        unsafe {
            if !sys::is_culib_present() || sys::cudnnGetVersion() < 90000 {
                return Err(missing("cuDNN 9", "libcudnn.so.9", "nvidia-cudnn-cu12"));
            }
            check(sys::cudnnCreate(&mut handle))?;
            let dnn = Self { card, handle: Handle(handle) };
            check(sys::cudnnSetStream(handle, stream.raw())).map(|()| dnn)
        }
    }

    /// `None` if it has no algorithm for the convolution.
    pub fn prepare(&mut self, convolution: &Convolution) -> Result<Option<PreparedConvolution>> {
        let descriptors = Descriptors::new(convolution)?;
        let Descriptors { input: Handle(x), filter: Handle(w), output: Handle(y), window: Handle(window) } =
            descriptors;
        let is_small = convolution.sizes[1][2..].iter().all(|&size| size <= 3);
        // The three passes differ in their functions' names and types, and in the order of their tensors.
        macro_rules! choose {
            ($pass:ident, $rank:ident, $measure:ident, [$a:expr, $b:expr, $c:expr], $winograd:expr) => {{
                let (mut ranked, mut count) = ([std::mem::zeroed(); CANDIDATES], 0);
                let status =
                    sys::$rank(self.handle.0, $a, $b, window, $c, CANDIDATES as i32, &mut count, ranked.as_mut_ptr());
                if declines(status) {
                    return Ok(None);
                }
                check(status)?;
                ranked[..count as usize].iter().find_map(|candidate| {
                    let mut bytes = 0;
                    // Winograd's transforms for larger windows lose several digits.
                    let suits = check(candidate.status).is_ok()
                        && candidate.determinism == sys::cudnnDeterminism_t::CUDNN_DETERMINISTIC
                        && (is_small || candidate.algo != $winograd)
                        && check(sys::$measure(self.handle.0, $a, $b, window, $c, candidate.algo, &mut bytes)).is_ok();
                    (suits && bytes <= MAX_WORKSPACE).then(|| (Algorithm::$pass(candidate.algo), bytes))
                })
            }};
        }
        // SAFETY: the descriptors are alive, each call gets room for its answers, and zeros are valid candidates.
        let chosen = unsafe {
            match convolution.pass {
                ConvPass::Forward => choose!(
                    Forward,
                    cudnnGetConvolutionForwardAlgorithm_v7,
                    cudnnGetConvolutionForwardWorkspaceSize,
                    [x, w, y],
                    sys::cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED
                ),
                ConvPass::InputGrad => choose!(
                    InputGrad,
                    cudnnGetConvolutionBackwardDataAlgorithm_v7,
                    cudnnGetConvolutionBackwardDataWorkspaceSize,
                    [w, y, x],
                    sys::cudnnConvolutionBwdDataAlgo_t::CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED
                ),
                ConvPass::FilterGrad => choose!(
                    FilterGrad,
                    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                    cudnnGetConvolutionBackwardFilterWorkspaceSize,
                    [x, y, w],
                    sys::cudnnConvolutionBwdFilterAlgo_t::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED
                ),
            }
        };
        let is_double = convolution.dtype == DType::F64;
        Ok(chosen.map(|(algorithm, workspace)| PreparedConvolution { descriptors, algorithm, is_double, workspace }))
    }

    /// Starts a convolution, given the addresses of its primitive's operands, its result and its workspace.
    pub fn convolve(&mut self, prepared: &PreparedConvolution, addresses: [u64; 4]) -> Result<()> {
        let Descriptors { input: Handle(x), filter: Handle(w), output: Handle(y), window: Handle(window) } =
            prepared.descriptors;
        let [first, second, result, room] = addresses.map(|address| address as *mut c_void);
        let [one, zero] = one_and_zero(prepared.is_double);
        let (dnn, size) = (self.handle.0, prepared.workspace);
        // SAFETY: the descriptors are alive, and the scalars are constants.
        check(unsafe {
            match prepared.algorithm {
                Algorithm::Forward(how) => sys::cudnnConvolutionForward(
                    dnn, one, x, first, w, second, window, how, room, size, zero, y, result,
                ),
                Algorithm::InputGrad(how) => sys::cudnnConvolutionBackwardData(
                    dnn, one, w, second, y, first, window, how, room, size, zero, x, result,
                ),
                Algorithm::FilterGrad(how) => sys::cudnnConvolutionBackwardFilter(
                    dnn, one, x, first, y, second, window, how, room, size, zero, w, result,
                ),
            }
        })
    }
}

impl Drop for Dnn {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.card.release(|| unsafe { sys::cudnnDestroy(self.handle.0) });
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: each is destroyed once, and may be null. They are host memory.
        unsafe {
            sys::cudnnDestroyTensorDescriptor(self.input.0);
            sys::cudnnDestroyTensorDescriptor(self.output.0);
            sys::cudnnDestroyFilterDescriptor(self.filter.0);
            sys::cudnnDestroyConvolutionDescriptor(self.window.0);
        }
    }
}
