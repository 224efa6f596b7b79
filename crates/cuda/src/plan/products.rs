//! Products in cuBLASLt's terms.
//!
//! Its matrices are column-major, and a row-major matrix read that way is its transpose. So it is given the right
//! operand first, and computes the transposed product, which is the row-major one.

use ringstep_ir::Layout;
use ringstep_tensor::{DType, Result};

use super::Call;
use super::steps::Planner;
use crate::Precision;
use crate::code::pass::Pass;
use crate::code::positions::Operand;
use crate::view::View;

/// A sum of up to this many terms is quicker in a kernel of ours, which also does what follows.
const MAX_OWN_DEPTH: usize = 16;
/// The size of a grid's last axis.
const MAX_BATCH: usize = 65535;

/// A batch of column-major matrices as they lie in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matrices {
    pub rows: usize,
    pub columns: usize,
    /// The elements between two columns, and between two matrices.
    pub leading: usize,
    pub batch_stride: usize,
    /// Whether the product takes the transpose of each.
    pub is_transposed: bool,
    /// The bytes that each is aligned to.
    pub alignment: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    pub dtype: DType,
    pub precision: Precision,
    pub batch: usize,
    /// The two factors and the result.
    pub matrices: [Matrices; 3],
}

impl Matrices {
    /// The transposes of a view's matrices, if strides can say that.
    fn of((view, ty): &Operand) -> Option<Self> {
        let mut batch = view.layout.reshaped(&ty.shape)?;
        let ((columns, column_stride), (rows, row_stride)) = (batch.axes.pop()?, batch.axes.pop()?);
        let batch_stride = match batch.collapsed().axes[..] {
            [] => 0,
            [(_, stride)] => stride as usize,
            _ => return None,
        };
        let lying = |(inner, step): (usize, isize), (outer, stride): (usize, isize), is_transposed| {
            let leading = if outer == 1 { inner } else { stride as usize };
            let alignment = 1 << (view.place.alignment() | (batch_stride * view.dtype.size())).trailing_zeros();
            let fits = (step == 1 || inner == 1) && leading >= inner && leading.max(outer) <= i32::MAX as usize;
            fits.then_some(Self { rows: inner, columns: outer, leading, batch_stride, is_transposed, alignment })
        };
        let (by_rows, by_columns) = ((rows, row_stride), (columns, column_stride));
        lying(by_columns, by_rows, false).or_else(|| lying(by_rows, by_columns, true))
    }
}

impl Planner<'_, '_> {
    /// Leaves a product to cuBLASLt, or returns false.
    pub(super) fn product(&mut self, lhs: &Operand, rhs: &Operand, result: &Operand) -> Result<bool> {
        let (dtype, shape) = (result.1.dtype, &lhs.1.shape);
        let (batch, depth) = (shape[..shape.rank() - 2].iter().product(), shape[shape.rank() - 1]);
        if !dtype.is_float() || depth <= MAX_OWN_DEPTH || batch > MAX_BATCH {
            return Ok(false);
        }
        let [first, second] = [rhs, lhs].map(|operand @ (_, ty)| match Matrices::of(operand) {
            Some(_) => operand.clone(),
            None => (self.scratch(dtype, &ty.shape), ty.clone()),
        });
        let target = (result.0.with(Layout::contiguous(&result.1.shape)), result.1.clone());
        let [Some(a), Some(b), Some(c)] = [&first, &second, &target].map(Matrices::of) else { return Ok(false) };
        let precision = if dtype == DType::F32 { self.precision } else { Precision::Float32 };
        let stage = |planner: &mut Self| -> [View; 3] {
            for (from, to) in [(&rhs.0, &first.0), (&lhs.0, &second.0)].into_iter().filter(|(from, to)| from != to) {
                planner.pass(Pass::copying(from.clone(), to.clone()));
            }
            [first.0, second.0, target.0]
        };
        Ok(self.call(Call::Product(Product { dtype, precision, batch, matrices: [a, b, c] }), stage)?.is_some())
    }
}
