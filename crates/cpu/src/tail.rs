//! Takes from the start of an epilogue what the product's own kernel can do in registers.

use ringstep_ir::schedule::{Access, Buffer, Group, Memory, Op};
use ringstep_ir::{BinaryOp, CompareOp, Prim, UnaryOp};
use ringstep_kernels::Tail;
use ringstep_tensor::DType;

/// The steps that the kernel does, and the epilogue that is left. `result` has rows of `width` elements.
pub(crate) fn split<'g>(
    group: &'g Group,
    result: &Access,
    width: usize,
    buffers: &[Buffer],
) -> Option<(Tail<&'g Access>, Group)> {
    let ops = &group.ops;
    let is_result = |access: &Access| access.buffer == result.buffer;
    let mut loads = (0..ops.len()).filter(|&index| matches!(&ops[index], Op::Load(access) if is_result(access)));
    // Unless the group overwrites the sums, a later step may need them as they are.
    let overwrites = ops.iter().any(|op| matches!(op, Op::Store(_, access) if is_result(access)));
    let start = loads.next().filter(|_| overwrites && loads.next().is_none())?;

    let mut chain = Chain { ops, buffers, width, end: start, taken: Vec::new() };
    let mut tail =
        Tail { bias: chain.by_column(BinaryOp::Add), mean: chain.by_column(BinaryOp::Sub), ..Tail::default() };
    (tail.scale, tail.shift) = (chain.by_column(BinaryOp::Mul), chain.by_column(BinaryOp::Add));
    tail.residual =
        chain.with(BinaryOp::Add, |chain, other| chain.load(other).filter(|access| access.layout.is_contiguous()));
    // A recurrent layer adds its bias last.
    tail.shift = tail.shift.or_else(|| chain.by_column(BinaryOp::Add));
    (tail.floor, tail.ceiling) = chain.limits();
    if chain.taken.is_empty() {
        return None;
    }
    let mut rest = ops.clone();
    rest[chain.end] = ops[start].clone();
    let is_done = |op: &Op| matches!(op, Op::Store(value, access) if *value == chain.end && is_result(access));
    Some((tail, Group { count: group.count, ops: needed(rest, is_done) }))
}

fn operands(op: &mut Op) -> &mut [usize] {
    match op {
        Op::Load(_) | Op::Sparse { .. } => &mut [],
        Op::Apply(_, operands, _) => operands,
        Op::Store(value, _) | Op::Reduce(_, value, _) => std::slice::from_mut(value),
    }
}

/// The writes that are not done yet, and what they need.
fn needed(mut ops: Vec<Op>, is_done: impl Fn(&Op) -> bool) -> Vec<Op> {
    let mut is_needed: Vec<_> =
        ops.iter().map(|op| matches!(op, Op::Store(..) | Op::Reduce(..)) && !is_done(op)).collect();
    for index in (0..ops.len()).rev() {
        if is_needed[index] {
            operands(&mut ops[index]).iter().for_each(|&operand| is_needed[operand] = true);
        }
    }
    let renumber = |operand: &mut usize| *operand = is_needed[..*operand].iter().filter(|&&needed| needed).count();
    let mut ops: Vec<_> = ops.into_iter().zip(&is_needed).filter_map(|(op, &needed)| needed.then_some(op)).collect();
    ops.iter_mut().flat_map(operands).for_each(renumber);
    ops
}

/// Operations of which each is the only reader of the one before.
struct Chain<'g, 'b> {
    ops: &'g [Op],
    buffers: &'b [Buffer],
    width: usize,
    end: usize,
    taken: Vec<usize>,
}

impl<'g> Chain<'g, '_> {
    fn readers(&self, value: usize) -> Vec<usize> {
        let reads = |&index: &usize| match &self.ops[index] {
            Op::Load(_) | Op::Sparse { .. } => false,
            Op::Apply(_, operands, _) => operands.contains(&value),
            Op::Store(read, _) | Op::Reduce(_, read, _) => *read == value,
        };
        (0..self.ops.len()).filter(reads).collect()
    }

    fn applied(&self, index: usize, prim: Prim) -> Option<&'g [usize]> {
        let Op::Apply(found, operands, _) = &self.ops[index] else { return None };
        (*found == prim).then_some(&operands[..])
    }

    fn load(&self, index: usize) -> Option<&'g Access> {
        let Op::Load(access) = &self.ops[index] else { return None };
        (access.dtype == DType::F32).then_some(access)
    }

    /// The value of a constant that is the same everywhere, and is not NaN.
    fn number(&self, index: usize) -> Option<f32> {
        let Memory::Constant(tensor) = &self.buffers[self.load(index)?.buffer].memory else { return None };
        (tensor.count() == 1).then(|| tensor.item::<f32>().ok())?.filter(|number| !number.is_nan())
    }

    fn extend(&mut self, index: usize) {
        self.taken.push(index);
        self.end = index;
    }

    /// Takes the next operation if it is `op` with an operand that `accept` makes something of.
    fn with<T>(&mut self, op: BinaryOp, accept: impl Fn(&Self, usize) -> Option<T>) -> Option<T> {
        let [next] = self.readers(self.end)[..] else { return None };
        let other = match *self.applied(next, Prim::Binary(op))? {
            [first, other] if first == self.end && other != first => other,
            [other, _] if op != BinaryOp::Sub && other != self.end => other,
            _ => return None,
        };
        accept(self, other).inspect(|_| self.extend(next))
    }

    fn by_column(&mut self, op: BinaryOp) -> Option<&'g Access> {
        self.with(op, |chain, other| {
            chain.load(other).filter(|access| match access.layout.collapsed().axes[..] {
                [(len, 1)] | [(_, 0), (len, 1)] => len == chain.width,
                _ => false,
            })
        })
    }

    fn limits(&mut self) -> (Option<f32>, Option<f32>) {
        if let Some(ceiling) = self.capped_rectifier() {
            return (Some(0.0), Some(ceiling));
        }
        let floor = match self.readers(self.end)[..] {
            [next] if self.applied(next, Prim::Unary(UnaryOp::Relu)).is_some() => {
                Some(0.0).inspect(|_| self.extend(next))
            }
            _ => self.with(BinaryOp::Max, Self::number),
        };
        (floor, self.with(BinaryOp::Min, Self::number))
    }

    /// `if ceiling <= x { ceiling } else { relu(x) }`, the form that has ReLU6's gradient.
    fn capped_rectifier(&mut self) -> Option<f32> {
        let [first, second] = self.readers(self.end)[..] else { return None };
        let [select] = self.readers(first)[..] else { return None };
        let &[condition, cap, rectified] = self.applied(select, Prim::Select)? else { return None };
        let &[limit, compared] = self.applied(condition, Prim::Compare(CompareOp::LessEqual))? else { return None };
        let fits = self.readers(second) == [select]
            && compared == self.end
            && self.applied(rectified, Prim::Unary(UnaryOp::Relu))? == [self.end];
        let ceiling = self.number(cap).filter(|&cap| fits && cap > 0.0 && self.number(limit) == Some(cap))?;
        self.extend(select);
        Some(ceiling)
    }
}
