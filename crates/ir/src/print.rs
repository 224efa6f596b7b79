//! The printed form of graphs: stable, one node a line.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Graph, Marker, Prim, Span, Type, Value, Window};

/// A variant's name in lower case.
pub(crate) fn lower(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// The lines of a loop's body, set in from its surroundings.
pub(crate) fn indented(body: impl Display) -> String {
    body.to_string().lines().map(|line| format!("    {line}\n")).collect()
}

pub(crate) fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.step {
            1 => write!(f, "{}..{}", self.start, self.start + self.len),
            step => write!(f, "{} from {} by {step}", self.len, self.start),
        }
    }
}

impl Display for Window {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { size, strides, dilations, padding } = self;
        write!(f, "size={size:?} strides={strides:?} dilations={dilations:?} padding={padding:?}")
    }
}

impl Display for Prim {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Param(index, _) => write!(f, "param<{index}>"),
            Self::Const(tensor) => write!(f, "const<{}>", tensor.summary(6)),
            Self::Iota(..) => f.write_str("iota"),
            Self::RandomBits(_, offset) => write!(f, "random_bits<{offset}>"),
            Self::Unary(op) => f.write_str(&lower(op)),
            Self::Binary(op) => f.write_str(&lower(op)),
            Self::Compare(op) => f.write_str(&lower(op)),
            Self::Select => f.write_str("select"),
            Self::Cast(_) => f.write_str("cast"),
            Self::Bitcast(_) => f.write_str("bitcast"),
            Self::Reshape(_) => f.write_str("reshape"),
            Self::Transpose(order) => write!(f, "transpose<{}>", joined(order)),
            Self::Broadcast(_) => f.write_str("broadcast"),
            Self::Slice(spans) => write!(f, "slice<{}>", joined(spans)),
            Self::Pad(spans, _) => write!(f, "pad<{}>", joined(spans)),
            Self::Concat(axis) => write!(f, "concat<{axis}>"),
            Self::Gather(at) => write!(f, "gather<axis={} batch={}>", at.axis, at.batch),
            Self::Scatter(at, op) => {
                write!(f, "scatter<{} axis={} batch={}>", op.map_or("replace".into(), lower), at.axis, at.batch)
            }
            Self::Reduce(op, _) => write!(f, "reduce<{}>", lower(op)),
            Self::ArgReduce(op, axis) => write!(f, "arg_reduce<{} {axis}>", lower(op)),
            Self::Cumulative(op, axis) => write!(f, "cumulative<{} {axis}>", lower(op)),
            Self::ArgSort(op, _) => write!(f, "arg_sort<{}>", lower(op)),
            Self::Dot => f.write_str("dot"),
            Self::Conv(conv) => write!(f, "conv<{} {} groups={}>", lower(conv.pass), conv.window, conv.groups),
            Self::Pool(pool) => write!(f, "pool<{} {}>", lower(pool.pass), pool.window),
            Self::Routine(routine) => write!(f, "routine<{routine:?}>"),
            Self::Check(check) => write!(f, "check<{:?}>", check.message),
            Self::Marker(Marker::Watch(_)) => f.write_str("watch"),
            Self::Marker(Marker::Stop) => f.write_str("stop_gradient"),
            Self::Marker(Marker::Refuse(_)) => f.write_str("refuse_gradient"),
            Self::Override(..) => f.write_str("override_gradient"),
            Self::Result(index) => write!(f, "result<{index}>"),
            Self::Scan(scan) => {
                write!(f, "scan<length={} carries={} sequences={}>", scan.length, scan.carries, scan.sequences)
            }
            Self::Final(carry, _) => write!(f, "final<{carry}>"),
            Self::Stack(value, _) => write!(f, "stack<{value}>"),
            Self::Bound(id, _) => write!(f, "bound<{id}>"),
            Self::Start(number, collective) => write!(f, "start<{number} {}>", lower(collective)),
            Self::Wait(_) => f.write_str("wait"),
            Self::Share(slot) => write!(f, "share<{slot}>"),
            Self::Peer(replica, _) => write!(f, "peer<{replica}>"),
        }
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (value, node) in self.iter() {
            let gap = if node.operands.is_empty() { "" } else { " " };
            writeln!(f, "{value}: {} = {}{gap}{}", node.ty, node.prim, joined(&node.operands))?;
            if let Prim::Scan(scan) = &node.prim {
                f.write_str(&indented(&scan.body))?;
            }
        }
        for output in &self.outputs {
            match output.overwrites {
                Some(param) => write!(f, "overwrite param<{param}> with {}", output.value)?,
                None => write!(f, "return {}", output.value)?,
            }
            if self[output.value].ty.count() != output.ty.count() {
                write!(f, " at {} of {}", output.offset, output.ty)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
