//! Products by cuBLASLt.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cublaslt::sys::cublasComputeType_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cudaDataType_t::*;
use cudarc::cublaslt::sys::{self, cublasStatus_t};
use ringstep_tensor::{DType, Result, bail};

use super::stream::Stream;
use super::{Card, Handle, missing, one_and_zero};
use crate::Precision;
use crate::plan::Product;

/// What NVIDIA recommends for Hopper, and more than older cards use.
const MAX_WORKSPACE: u64 = 32 << 20;

fn check(status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => {
            bail!(ResourceExhausted, "the GPU has too little memory for cuBLASLt")
        }
        _ => bail!(Internal, "cuBLASLt failed: {status:?}"),
    }
}

/// An attribute's value as the library takes it.
fn raw<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

pub(crate) struct Blas {
    card: &'static Card,
    handle: Handle<sys::cublasLtHandle_t>,
}

/// A product with its algorithm, which comes from the library's heuristics and so is the same at every start.
pub(crate) struct PreparedProduct {
    operation: Handle<sys::cublasLtMatmulDesc_t>,
    layouts: [Handle<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
    is_double: bool,
    pub workspace: usize,
}

impl Blas {
    pub fn new(card: &'static Card) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: loading it runs only its own initializers, and the call gets room for its answer.
        unsafe {
            if !sys::is_culib_present() {
                return Err(missing("cuBLASLt", "libcublasLt.so.13 or .12", "nvidia-cublas-cu12"));
            }
            check(sys::cublasLtCreate(&mut handle)).map(|()| Self { card, handle: Handle(handle) })
        }
    }

    /// `None` if it has no algorithm for the product.
    pub fn prepare(&mut self, product: &Product) -> Result<Option<PreparedProduct>> {
        let (data, arithmetic) = match (product.dtype, product.precision) {
            (DType::F64, _) => (CUDA_R_64F, CUBLAS_COMPUTE_64F),
            (DType::F16, _) => (CUDA_R_16F, CUBLAS_COMPUTE_32F),
            (DType::BF16, _) => (CUDA_R_16BF, CUBLAS_COMPUTE_32F),
            (_, Precision::Float32) => (CUDA_R_32F, CUBLAS_COMPUTE_32F),
            (_, Precision::Tf32) => (CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32),
            (_, Precision::Bfloat16) => (CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_16BF),
        };
        let (is_double, algorithm) = (product.dtype == DType::F64, sys::cublasLtMatmulAlgo_t { data: [0; 8] });
        let (operation, layouts) = (Handle(null_mut()), [Handle(null_mut()); 3]);
        let mut prepared = PreparedProduct { operation, layouts, algorithm, is_double, workspace: 0 };
        let (operation, mut preference) = (&mut prepared.operation.0, null_mut());
        // SAFETY: each attribute's value has the type that the library documents, and outlives its call.
        unsafe {
            check(sys::cublasLtMatmulDescCreate(operation, arithmetic, if is_double { data } else { CUDA_R_32F }))?;
            for (name, factor) in
                [CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB].into_iter().zip(&product.matrices)
            {
                // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
                let is_transposed = i32::from(factor.is_transposed);
                let (value, size) = raw(&is_transposed);
                check(sys::cublasLtMatmulDescSetAttribute(*operation, name, value, size))?;
            }
            for (Handle(layout), own) in prepared.layouts.iter_mut().zip(&product.matrices) {
                check(sys::cublasLtMatrixLayoutCreate(
                    layout,
                    data,
                    own.rows as u64,
                    own.columns as u64,
                    own.leading as i64,
                ))?;
                let set =
                    |name, (value, size)| check(sys::cublasLtMatrixLayoutSetAttribute(*layout, name, value, size));
                set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, raw(&(product.batch as i32)))?;
                set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, raw(&(own.batch_stride as i64)))?;
            }

            check(sys::cublasLtMatmulPreferenceCreate(&mut preference))?;
            let set =
                |name, (value, size)| check(sys::cublasLtMatmulPreferenceSetAttribute(preference, name, value, size));
            let ([a, b, c], mut count) = (prepared.layouts.map(|layout| layout.0), 0);
            let mut best: sys::cublasLtMatmulHeuristicResult_t = std::mem::zeroed();
            let mut search = || {
                let [first, second, result] = product.matrices.each_ref().map(|own| own.alignment as u32);
                set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, raw(&MAX_WORKSPACE))?;
                set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, raw(&first))?;
                set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, raw(&second))?;
                set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, raw(&result))?;
                set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, raw(&result))?;
                if product.dtype.size() == 2 {
                    // Partial sums must not be rounded to 16 bits.
                    let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
                    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, raw(&scheme))?;
                }
                let handle = self.handle.0;
                match sys::cublasLtMatmulAlgoGetHeuristic(
                    handle, *operation, a, b, c, c, preference, 1, &mut best, &mut count,
                ) {
                    cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED => Ok(false),
                    status => check(status).map(|()| count > 0 && check(best.state).is_ok()),
                }
            };
            let is_found = search();
            sys::cublasLtMatmulPreferenceDestroy(preference);
            (prepared.algorithm, prepared.workspace) = (best.algo, best.workspaceSize);
            Ok(is_found?.then_some(prepared))
        }
    }

    /// Starts a product, given the addresses of its factors, its result and its workspace.
    pub fn multiply(&mut self, product: &PreparedProduct, addresses: [u64; 4], stream: &mut Stream) -> Result<()> {
        let [first, second, result, workspace] = addresses.map(|address| address as *mut c_void);
        let [one, zero] = one_and_zero(product.is_double);
        let ([a, b, c], operation) = (product.layouts.map(|layout| layout.0), product.operation.0);
        let (algorithm, size) = (&product.algorithm, product.workspace);
        // SAFETY: the descriptors are alive, and the scalars are constants.
        check(unsafe {
            sys::cublasLtMatmul(
                self.handle.0,
                operation,
                one,
                first,
                a,
                second,
                b,
                zero,
                result,
                c,
                result,
                c,
                algorithm,
                workspace,
                size,
                stream.raw(),
            )
        })
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        self.card.release(|| unsafe { sys::cublasLtDestroy(self.handle.0) });
    }
}

impl Drop for PreparedProduct {
    fn drop(&mut self) {
        // SAFETY: each that was made is destroyed once. They are host memory.
        unsafe {
            self.layouts.iter().filter(|it| !it.0.is_null()).for_each(|it| _ = sys::cublasLtMatrixLayoutDestroy(it.0));
            if !self.operation.0.is_null() {
                sys::cublasLtMatmulDescDestroy(self.operation.0);
            }
        }
    }
}
