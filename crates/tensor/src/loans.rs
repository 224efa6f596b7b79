//! Tensors over a foreign caller's memory, for the length of one call.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

use crate::{DType, Result, Shape, Tensor};

/// Memory that is lent to one call. Whatever still holds some when this is dropped, such as a variable that it was
/// assigned to, gets a copy instead, and so never sees what the caller writes later.
#[derive(Default)]
pub struct Loans(Vec<Arc<Loan>>);

struct Loan {
    /// Into the caller's memory, and later into the copy.
    start: AtomicPtr<u8>,
    len: usize,
    /// Kept beside a copy too, as another thread may still be reading its memory.
    _keeper: Box<dyn Send + Sync>,
    copy: OnceLock<Tensor>,
}

struct Lent(Arc<Loan>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the loan keeps both the caller's memory and the copy alive, and each has `len` bytes.
        unsafe { std::slice::from_raw_parts(self.0.start.load(Ordering::Acquire), self.0.len) }
    }
}

impl Loans {
    /// Up to this size, a copy costs less than a loan.
    pub const ALWAYS_COPIED_BYTES: usize = 2048;

    /// A tensor over `bytes`.
    ///
    /// # Safety
    ///
    /// The bytes must stay where they are while `keeper` lives, and must not change until `self` is dropped.
    pub unsafe fn lend(
        &mut self,
        dtype: DType,
        shape: Shape,
        bytes: &[u8],
        keeper: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        if bytes.len() <= Self::ALWAYS_COPIED_BYTES {
            return Tensor::from_bytes(dtype, shape, bytes);
        }
        let start = AtomicPtr::new(bytes.as_ptr().cast_mut());
        let loan = Arc::new(Loan { start, len: bytes.len(), _keeper: Box::new(keeper), copy: OnceLock::new() });
        self.0.push(loan.clone());
        Tensor::from_owner(dtype, shape, Lent(loan))
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        for loan in self.0.iter().filter(|loan| Arc::strong_count(loan) > 1) {
            let copy = loan.copy.get_or_init(|| Tensor::vector(Lent(loan.clone()).as_ref()));
            loan.start.store(copy.bytes().as_ptr().cast_mut(), Ordering::Release);
        }
    }
}
