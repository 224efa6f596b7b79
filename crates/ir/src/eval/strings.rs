//! Primitives on strings, which they only compare for equality, or move.

use ringstep_tensor::{Bool, ByteString, DType, Result, Tensor, bail, fits_in_memory, memory_limit};

use crate::{CompareOp, Prim, Type};

pub(super) fn evaluate(prim: &Prim, operands: &[Tensor], ty: &Type) -> Result<Tensor> {
    match (prim, operands) {
        (Prim::Compare(op), [x, y]) => {
            let pairs = x.strings()?.iter().zip(y.strings()?);
            Tensor::new(
                &ty.shape,
                &Vec::from_iter(pairs.map(|(x, y)| Bool::from((x == y) == (*op == CompareOp::Equal)))),
            )
        }
        (Prim::Select, [condition, x, y]) => {
            let choices = condition.bytes().iter().zip(x.strings()?.iter().zip(y.strings()?));
            Tensor::from_strings(
                &ty.shape,
                choices.map(|(&first, (x, y))| if first != 0 { x } else { y }).cloned().collect(),
            )
        }
        (Prim::Broadcast(_), [x]) if x.count() == 1 => {
            let text = &x.strings()?[0];
            copied(ty, text.len(), (0..ty.count()).map(|_| text))
        }
        _ => by_position(prim, operands, ty),
    }
}

/// To be moved, each string can stand in as its position.
fn by_position(prim: &Prim, operands: &[Tensor], ty: &Type) -> Result<Tensor> {
    // Position 0 is what a primitive gives where it takes nothing.
    let empty = ByteString::default();
    let (mut all, mut numbered) = (vec![&empty], operands.to_vec());
    for (tensor, original) in numbered.iter_mut().zip(operands).filter(|(tensor, _)| tensor.dtype() == DType::String) {
        *tensor = Tensor::new(original.shape(), &Vec::from_iter((all.len() as u64..).take(original.count())))?;
        all.extend(original.strings()?);
    }
    let (result, longest) = (super::evaluate(prim, &numbered)?, all.iter().map(|text| text.len()).max().unwrap_or(0));
    copied(ty, longest, result.values::<u64>()?.iter().map(|&position| all[position as usize]))
}

fn copied<'a>(ty: &Type, longest: usize, texts: impl Iterator<Item = &'a ByteString> + Clone) -> Result<Tensor> {
    let least = ty.count().saturating_mul(size_of::<ByteString>());
    let fits = |bytes: usize| fits_in_memory(least.saturating_add(bytes));
    let exactly = || texts.clone().map(|text| text.len()).fold(0, usize::saturating_add);
    if !(fits(ty.count().saturating_mul(longest)) || (fits(0) && fits(exactly()))) {
        bail!(ResourceExhausted, "strings of shape {} exceed the memory limit of {} bytes", ty.shape, memory_limit());
    }
    Tensor::from_strings(&ty.shape, texts.cloned().collect())
}
