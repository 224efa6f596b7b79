//! The printed form of schedules: one step a line.

use std::fmt::{self, Display, Formatter};

use super::{Access, Group, Memory, Op, Schedule, Step};
use crate::print::{indented, joined, lower};

impl Schedule {
    fn name(&self, access: &Access) -> String {
        let buffer = match &self.buffers[access.buffer].memory {
            Memory::Param(index) => format!("param{index}"),
            Memory::Output(index) => format!("output{index}"),
            Memory::Constant(tensor) if tensor.count() == 1 => {
                return tensor.summary(1).trim_matches(['[', ']']).into();
            }
            Memory::Constant(_) => "const".into(),
            Memory::Arena(offset) => format!("@{offset}"),
            Memory::Peer { replica, slot } => format!("peer{replica}.{slot}"),
        };
        let layout = access.layout.collapsed();
        let offset = if layout.offset > 0 { format!("+{}", layout.offset) } else { String::new() };
        let axes = joined(layout.axes.iter().map(|(size, stride)| format!("{size}:{stride}")));
        if layout.is_contiguous() { format!("{buffer}{offset}") } else { format!("{buffer}{offset}[{axes}]") }
    }

    fn describe(&self, group: &Group) -> String {
        let operand = |index: usize| match &group.ops[index] {
            Op::Load(access) => self.name(access),
            _ => format!("t{index}"),
        };
        let statements = group.ops.iter().enumerate().filter_map(|(index, op)| match op {
            Op::Load(_) => None,
            Op::Sparse { indices, rows } => {
                Some(format!("t{index} = sparse({}, {})", self.name(indices), self.name(rows)))
            }
            Op::Apply(prim, operands, _) => {
                Some(format!("t{index} = {prim}({})", joined(operands.iter().map(|&at| operand(at)))))
            }
            Op::Store(value, access) => Some(format!("{} = {}", self.name(access), operand(*value))),
            Op::Reduce(op, value, access) => Some(format!("{} {}= {}", self.name(access), lower(op), operand(*value))),
        });
        statements.collect::<Vec<_>>().join("; ")
    }

    /// One step as it is printed.
    pub fn describe_step(&self, step: &Step) -> String {
        match step {
            Step::Fused(group) => format!("for {}: {}", group.count, self.describe(group)),
            Step::Copy { from, to } => format!("copy {}: {} = {}", to.layout.count(), self.name(to), self.name(from)),
            Step::Sync(point) => format!("sync {point}"),
            Step::Start(transfer) => {
                format!("start {}: {} {}", transfer.number, lower(transfer.collective), self.name(&transfer.input))
            }
            Step::Wait(transfer) => format!("wait {}: {}", transfer.number, self.name(&transfer.output)),
            Step::Loop(repeat) => {
                let [params, outputs] =
                    [&repeat.params, &repeat.outputs].map(|views| joined(views.iter().map(|view| self.name(&view.0))));
                format!("repeat {}: ({params}) -> ({outputs})", repeat.length)
            }
            Step::Single(single) => {
                let operands = joined(single.operands.iter().map(|(access, ty)| format!("{ty} {}", self.name(access))));
                let epilogue = single.epilogue.iter().filter(|group| !group.ops.is_empty());
                let then: String = epilogue.map(|group| format!(" then {}", self.describe(group))).collect();
                format!("{} {} = {}({operands}){then}", single.result.1, self.name(&single.result.0), single.prim)
            }
        }
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for step in &self.steps {
            writeln!(f, "{}", self.describe_step(step))?;
            if let Step::Loop(repeat) = step {
                f.write_str(&indented(&repeat.body))?;
            }
        }
        Ok(())
    }
}
