//! Turns a recipe into straight stretches of vector instructions, over values that have no registers yet.

use std::cell::{Cell, RefCell};

use iced_x86::Code as X86;
use ringstep_ir::BinaryOp;
use smallvec::SmallVec;

use crate::fused::code::{Code, with_formulas};
use crate::fused::lanes::Lanes;
use crate::fused::recipe::{COPIES, Line, Port, Recipe};
use crate::fused::stream::Walk;
use crate::fused::{fold, math};

/// Lanes of AVX-512's vectors, which are also the floats in a cache line.
pub(super) const WIDE: usize = 16;

/// Elements that pass while a line comes from memory.
const FETCH_AHEAD: usize = 512;

/// Orders of four things in which the pairs, and then the neighbours, have traded places.
const SWAPS: [u32; 2] = [0b01_00_11_10, 0b10_11_00_01];
/// The order that swaps the halves of an AVX2 vector.
const HALVES: u32 = 1;

/// The position of a node in its stretch.
pub(super) type Value = usize;
/// A value for each vector that a loop takes at once. A loop that takes one repeats it.
pub(crate) type Copies = [Value; COPIES];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The vector with this number among the constants.
    Constant(usize),
    /// The vector with this number in the frame.
    Slot(usize),
    /// So many elements past the current position of a stream.
    Stream(Port, usize),
}

#[derive(Clone, PartialEq)]
pub(super) enum Node {
    /// A vector that an instruction can take straight from memory.
    Held(Place),
    Load(X86, Place),
    /// With the instruction's control byte, if it has one.
    Apply(X86, SmallVec<[Value; 3]>, Option<u32>),
    /// With a value that is all zeros if there is no need to store.
    Store(X86, SmallVec<[(Place, Value); COPIES]>, Option<Value>),
    Prefetch(Place),
}

pub(super) struct Trace {
    pub lanes: usize,
    pub constants: Vec<u32>,
    /// Slots that carry values from one stretch to another.
    pub slots: usize,
    /// The cursors that move from row to row.
    pub moving: Vec<usize>,
    pub start: Vec<Node>,
    pub row_start: Vec<Node>,
    /// The bodies of a row's loops, each with the positions that it takes at once.
    pub loops: Vec<(usize, Vec<Node>)>,
    /// With AVX-512, the body for the positions that fill no vector. Its loads and stores are to leave out other lanes.
    pub remainder: Option<Vec<Node>>,
    pub row_end: Vec<Node>,
}

/// The unit that notes operations down.
#[derive(Default)]
pub(crate) struct Tracer {
    lanes: usize,
    nodes: RefCell<Vec<Node>>,
    constants: RefCell<Vec<u32>>,
    declined: Cell<bool>,
}

type Traced<'t> = Lanes<&'t Tracer>;

pub(super) fn trace(recipe: &Recipe) -> Option<Trace> {
    let (lanes, tracer) = (recipe.lanes, &Tracer { lanes: recipe.lanes, ..Tracer::default() });
    let ports = || {
        recipe.lines.iter().filter_map(|line| match *line {
            Line::Load(port) | Line::Store { port, .. } => Some((port, None)),
            Line::Fold(port, op, _) => Some((port, Some(op))),
            Line::Apply(..) => None,
        })
    };
    // What is the same all along a row waits in the slot with its cursor's number, as does a row's running total.
    let [start, row_start] = [Walk::Still, Walk::ByRow].map(|walk| {
        for (port, op) in ports().filter(|(port, _)| port.walk == walk) {
            tracer.keep(port, op.map_or_else(|| tracer.load(port, 1), |op| tracer.identity(op)));
        }
        tracer.nodes.take()
    });
    let strides = [COPIES * lanes, lanes].into_iter().filter(|&stride| stride <= recipe.reach);
    let strides = strides.chain((lanes < WIDE).then_some(1));
    let loops = strides.map(|stride| (stride, tracer.body(&recipe.lines, stride))).collect();
    let remainder = (lanes == WIDE).then(|| tracer.body(&recipe.lines, lanes));
    for (port, op) in ports().filter_map(|(port, op)| Some((port, op.filter(|_| port.walk == Walk::ByRow)?))) {
        let mut total = tracer.kept(port);
        for &order in if lanes == WIDE { &SWAPS[..] } else { &[HALVES] } {
            total = fold::combine(op, total, tracer.parts_swapped(total, order));
        }
        for order in SWAPS {
            let shuffled = tracer.apply(X86::VEX_Vpermilps_ymm_ymmm256_imm8, &[total.1], &[order]);
            total = fold::combine(op, total, Lanes(tracer, shuffled));
        }
        tracer.store(port, 1, fold::combine(op, tracer.load(port, 1), total), None);
    }
    let moving = ports().filter(|(port, _)| port.walk != Walk::Still).map(|(port, _)| port.cursor).collect();
    let (constants, slots, row_end) = (tracer.constants.take(), ports().count(), tracer.nodes.take());
    (!tracer.declined.get()).then_some(Trace {
        lanes,
        constants,
        slots,
        moving,
        start,
        row_start,
        loops,
        remainder,
        row_end,
    })
}

fn formula<'t>(code: Code, operands: &[Traced<'t>]) -> Traced<'t> {
    macro_rules! select {
        ([$($short:ident ($($operand:ident),*) => $formula:expr,)*] [$($long:ident => $function:ident,)*]) => {
            match (code, operands) {
                $((Code::$short, &[$($operand),*]) => $formula,)*
                $((Code::$long, &[x]) => math::$function(x),)*
                _ => unreachable!("{code:?} is no function of {} operands", operands.len()),
            }
        };
    }
    with_formulas!(select)
}

impl Tracer {
    /// Adds a node, unless it repeats the last one.
    fn push(&self, node: Node) -> Value {
        let nodes = &mut *self.nodes.borrow_mut();
        if nodes.last() != Some(&node) {
            nodes.push(node);
        }
        nodes.len() - 1
    }

    pub fn literal(&self, bits: u32) -> Copies {
        let constants = &mut *self.constants.borrow_mut();
        let index = constants.iter().position(|&known| known == bits).unwrap_or_else(|| {
            constants.push(bits);
            constants.len() - 1
        });
        [self.push(Node::Held(Place::Constant(index))); COPIES]
    }

    pub fn apply(&self, code: X86, operands: &[Copies], control: &[u32]) -> Copies {
        let node = |copy| Node::Apply(code, operands.iter().map(|x| x[copy]).collect(), control.first().copied());
        std::array::from_fn(|copy| self.push(node(copy)))
    }

    /// Leaves the group to the register machine.
    pub fn decline(&self) {
        self.declined.set(true);
    }

    fn identity(&self, op: BinaryOp) -> Traced<'_> {
        Lanes(self, self.literal(fold::identity(op).to_bits()))
    }

    /// With its parts of four lanes in another order.
    fn parts_swapped(&self, x: Traced, order: u32) -> Traced<'_> {
        Lanes(self, self.apply(X86::VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, &[x.1, x.1], &[order]))
    }

    fn keep(&self, port: Port, value: Traced) {
        let pair = (Place::Slot(port.cursor), value.1[0]);
        self.push(Node::Store(X86::VEX_Vmovups_ymmm256_ymm, [pair][..].into(), None));
    }

    fn kept(&self, port: Port) -> Traced<'_> {
        Lanes(self, [self.push(Node::Held(Place::Slot(port.cursor))); COPIES])
    }

    /// The next `stride` elements of a stream. A single one fills all lanes.
    fn load(&self, port: Port, stride: usize) -> Traced<'_> {
        let code = match (port.is_bytes, stride) {
            (false, 1) => X86::VEX_Vbroadcastss_ymm_m32,
            (false, _) => X86::VEX_Vmovups_ymm_ymmm256,
            (true, 1) => X86::VEX_Vpbroadcastb_ymm_xmmm8,
            (true, _) => X86::VEX_Vpmovzxbd_ymm_xmmm64,
        };
        let copy = |copy| self.push(Node::Load(code, Place::Stream(port, copy * self.lanes % stride)));
        let value = Lanes(self, std::array::from_fn(copy));
        if port.is_bytes { !value.int_equal(0) } else { value }
    }

    fn store<'t>(&'t self, port: Port, stride: usize, mut value: Traced<'t>, old: Option<Traced<'t>>) {
        // The test below is hard to predict, which keeps the processor from reading ahead by itself.
        for line in (0..stride).step_by(WIDE).filter(|_| old.is_some()) {
            self.push(Node::Prefetch(Place::Stream(port, FETCH_AHEAD + line)));
        }
        let changes = old.map(|old| self.merged(value.xor(old), stride, Lanes::or).1[0]);
        if port.is_bytes {
            value = value.and(1);
        }
        if port.is_bytes && self.lanes < WIDE {
            let swapped = self.parts_swapped(value, HALVES);
            value.1 = self.apply(X86::VEX_Vpackssdw_ymm_ymm_ymmm256, &[value.1, swapped.1], &[]);
            value.1 = self.apply(X86::VEX_Vpacksswb_ymm_ymm_ymmm256, &[value.1, value.1], &[]);
        }
        let code = match (port.is_bytes, stride) {
            (false, 1) => X86::VEX_Vmovss_m32_xmm,
            (false, _) => X86::VEX_Vmovups_ymmm256_ymm,
            (true, 1) => X86::VEX_Vpextrb_r32m8_xmm_imm8,
            (true, _) => X86::VEX_Vmovq_xmmm64_xmm,
        };
        let pairs = (0..stride).step_by(self.lanes).map(|at| Place::Stream(port, at)).zip(value.1);
        self.push(Node::Store(code, pairs.collect(), changes));
    }

    /// The value of a line. A load is put off until this is first asked.
    fn value<'t>(&'t self, line: &Line, known: &mut Option<Traced<'t>>, stride: usize) -> Traced<'t> {
        *known.get_or_insert_with(|| match *line {
            Line::Load(port) if port.walk == Walk::Along => self.load(port, stride),
            Line::Load(port) => self.kept(port),
            _ => unreachable!("operands come before their uses"),
        })
    }

    fn body(&self, lines: &[Line], stride: usize) -> Vec<Node> {
        let mut values = vec![None; lines.len()];
        for (index, line) in lines.iter().enumerate() {
            if let Line::Apply(code, operands) = line {
                let operands = operands.iter().map(|&at| self.value(&lines[at], &mut values[at], stride));
                values[index] = Some(formula(*code, &operands.collect::<SmallVec<[_; 3]>>()));
            }
            // A value goes to its sinks at once, which frees its registers.
            let mut value = |at: usize| self.value(&lines[at], &mut values[at], stride);
            for sink in &lines[index..] {
                match *sink {
                    Line::Store { port, value: stored, ref after, old } if stored == index => {
                        after.iter().for_each(|&load| _ = value(load));
                        self.store(port, stride, value(index), old.map(&mut value));
                    }
                    Line::Fold(port, op, folded) if folded == index => self.fold(port, op, stride, value(index)),
                    _ => {}
                }
            }
        }
        self.nodes.take()
    }

    fn fold<'t>(&'t self, port: Port, op: BinaryOp, stride: usize, value: Traced<'t>) {
        if port.walk == Walk::Along || stride == 1 {
            self.store(port, stride, fold::combine(op, self.load(port, stride), value), None);
        } else {
            let total = self.merged(value, stride, |x, y| fold::combine(op, x, y));
            self.keep(port, fold::combine(op, total, self.kept(port)));
        }
    }

    /// The copies of a value, combined in pairs.
    fn merged<'t>(
        &self,
        x: Traced<'t>,
        stride: usize,
        combine: impl Fn(Traced<'t>, Traced<'t>) -> Traced<'t>,
    ) -> Traced<'t> {
        let [a, b, c, d] = x.1.map(|copy| Lanes(x.0, [copy; COPIES]));
        if stride > self.lanes { combine(combine(a, b), combine(c, d)) } else { a }
    }
}
