//! Decides which primitives share a kernel.
//!
//! Nodes are visited in order. An element-wise one stays *pending* until something needs it in memory. Its pending
//! ancestors then join an existing step if all that they read is ready by that step, and start a new one if not.
//! Steps are totally ordered and only ever gain work that depends on earlier ones, so no cycle can arise.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Access, Backend, Buffer, Group, Memory, Op, Schedule, Single, Step};
use crate::{Graph, Layout, Node, Prim, Type, Value};

/// A pending expression is placed once it has this many nodes, and a group this large takes no more.
/// That bounds the streams that one kernel reads at once.
const MAX_PENDING: usize = 96;
/// Groups up to this many elements run as early as they can, so that they are ready for an epilogue.
const SMALL: usize = 4096;

/// Steps run in the order of their times. The second number orders those squeezed in after the same step.
pub(super) type Time = (usize, usize);

#[derive(Clone, Default)]
struct State {
    /// The size of the expression, while the value is pending.
    pending: usize,
    /// The tuned step whose result leads to this value alone, one element-wise node at a time.
    origin: Option<usize>,
    /// The step that has the value at hand for further element-wise work.
    home: Option<usize>,
    /// Where the value is in memory. Behind a reshape the axes may differ from the value's.
    access: Option<Access>,
    /// Its indices and rows, if it is a few rows in a table of zeros. Each group that needs it reads those.
    sparse: Option<Box<[Access; 2]>>,
}

pub(super) struct Fuser<'g> {
    pub graph: &'g Graph,
    pub backend: &'g dyn Backend,
    /// For each value, the one that it is a reshape of, or itself. State is kept for those.
    roots: Vec<Value>,
    states: Vec<State>,
    /// How often each value is used, directly or through reshapes.
    pub uses: Vec<usize>,
    /// The products that are made in transposed order.
    flipped: BTreeSet<Value>,
    /// The step of each `Scan` and `Start`.
    pub compound: FxHashMap<Value, usize>,
    pub steps: Vec<(Time, Step)>,
    pub buffers: Vec<Buffer>,
    /// The step that fills each buffer.
    pub producers: Vec<Option<usize>>,
    pub shared: Vec<usize>,
    /// The position of a value among a step's operations.
    members: FxHashMap<(usize, Value), usize>,
    /// The groups of the slower kind.
    pub general: BTreeSet<usize>,
    /// The last group that read each buffer, other than through a broadcast.
    last_loader: FxHashMap<usize, usize>,
    /// The step after which variables may be overwritten, once it exists.
    pub fence: Option<usize>,
    /// Copies of overwritten parameters, taken before the fence.
    pub snapshots: FxHashMap<usize, usize>,
}

impl<'g> Fuser<'g> {
    pub fn run(graph: &'g Graph, backend: &'g dyn Backend) -> Schedule {
        let mut fuser = Self {
            graph,
            backend,
            roots: Vec::with_capacity(graph.nodes.len()),
            states: vec![State::default(); graph.nodes.len()],
            uses: vec![0; graph.nodes.len()],
            flipped: BTreeSet::new(),
            compound: FxHashMap::default(),
            steps: Vec::new(),
            buffers: Vec::new(),
            producers: Vec::new(),
            shared: Vec::new(),
            members: FxHashMap::default(),
            general: BTreeSet::new(),
            last_loader: FxHashMap::default(),
            fence: None,
            snapshots: FxHashMap::default(),
        };
        for (_, node) in graph.iter() {
            let own = Value(fuser.roots.len() as u32);
            fuser.roots.push(if matches!(node.prim, Prim::Reshape(_)) { fuser.root(node.operands[0]) } else { own });
        }
        let users = graph.nodes.iter().filter(|node| !matches!(node.prim, Prim::Reshape(_)));
        for used in users.flat_map(|node| &node.operands).chain(graph.outputs.iter().map(|output| &output.value)) {
            fuser.uses[fuser.roots[used.index()].index()] += 1;
        }
        // Parameter `i` is buffer `i`.
        graph.params.iter().enumerate().for_each(|(index, ty)| drop(fuser.buffer(Memory::Param(index), ty, None)));
        fuser.flipped = fuser.products_read_transposed();
        let (in_place, late) = (fuser.scatters_into_variables(), fuser.views_of_updates());
        for (value, node) in graph.iter().filter(|(value, _)| !in_place.contains(value) && !late.contains(value)) {
            fuser.visit(value, node);
        }
        fuser.write_outputs(&in_place, &late);
        fuser.steps.sort_by_key(|(time, _)| *time);
        // Reaching a later point implies having reached an earlier one.
        let mut steps: Vec<Step> = Vec::new();
        for (_, step) in fuser.steps {
            steps.pop_if(|last| matches!((last, &step), (Step::Sync(_), Step::Sync(_))));
            steps.push(step);
        }
        Schedule { steps, buffers: fuser.buffers, arena_bytes: 0, shared: fuser.shared }
    }

    pub fn root(&self, value: Value) -> Value {
        self.roots[value.index()]
    }

    fn state(&self, value: Value) -> &State {
        &self.states[self.root(value).index()]
    }

    pub fn access(&self, value: Value) -> Option<&Access> {
        self.state(value).access.as_ref()
    }

    pub fn is_pending(&self, value: Value) -> bool {
        self.state(value).pending > 0
    }

    pub fn buffer(&mut self, memory: Memory, ty: &Type, producer: Option<usize>) -> Access {
        self.buffers.push(Buffer { memory, bytes: ty.bytes() });
        self.producers.push(producer);
        Access { buffer: self.buffers.len() - 1, dtype: ty.dtype, layout: Layout::contiguous(&ty.shape) }
    }

    /// A buffer for the step that is pushed next.
    pub fn next_result(&mut self, ty: &Type) -> Access {
        self.buffer(Memory::Arena(0), ty, Some(self.steps.len()))
    }

    /// Adds a step: last, or else straight after the step whose time starts with `after`.
    pub fn push(&mut self, step: Step, after: Option<usize>) -> usize {
        let index = self.steps.len();
        self.steps.push((after.map_or((index + 1, 0), |major| (major, index + 1)), step));
        index
    }

    pub fn time(&self, step: Option<usize>) -> Time {
        step.map_or((0, 0), |step| self.steps[step].0)
    }

    pub fn visit(&mut self, value: Value, node: &Node) {
        let operand = node.operands.last().map(|&last| self.graph[last].ty.dtype);
        let fuses = operand.is_some_and(|dtype| self.backend.fuses(node, dtype));
        let access = match &node.prim {
            Prim::Reshape(_) => return,
            &Prim::Param(buffer, _) => {
                Access { buffer, dtype: node.ty.dtype, layout: Layout::contiguous(&node.ty.shape) }
            }
            Prim::Const(tensor) => self.buffer(Memory::Constant(tensor.clone()), &node.ty, None),
            Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) => {
                let source = self.shaped(node.operands[0]);
                Access { layout: source.layout.through(&node.prim).expect("it is a view"), ..source }
            }
            &Prim::Share(slot) => {
                let own = self.own_buffer(node.operands[0]);
                self.shared.push(own.buffer);
                self.states[value.index()].home = Some(self.push(Step::Sync(slot + 1), None));
                return;
            }
            &Prim::Peer(replica, _) => {
                let Prim::Share(slot) = self.graph[node.operands[0]].prim else { unreachable!("a peer reads a share") };
                self.buffer(Memory::Peer { replica, slot }, &node.ty, self.state(node.operands[0]).home)
            }
            Prim::Scan(scan) => return self.repeat(value, node, scan),
            Prim::Final(..) | Prim::Stack(..) => self.loop_result(node),
            &Prim::Start(number, collective) => return self.start(value, node.operands[0], number, collective),
            Prim::Wait(_) => self.wait(node.operands[0]),
            &Prim::Reduce(op, _) if fuses && self.graph[node.operands[0]].ty.count() > 0 => {
                let (step, member) = self.place(node.operands[0], Some(node));
                let result = self.buffer(Memory::Arena(0), &node.ty, Some(step));
                let layout = result.layout.broadcast(&self.graph[node.operands[0]].ty.shape);
                self.append(step, Op::Reduce(op, member, Access { layout, ..result.clone() }));
                result
            }
            Prim::Scatter(..) if fuses && self.is_sparse(node) => {
                let operands = [1, 2].map(|operand| self.contiguous(node.operands[operand]));
                self.states[value.index()].sparse = Some(operands.into());
                return;
            }
            &Prim::Concat(axis) => self.join_in_groups(node, axis).unwrap_or_else(|| self.single(value, node)),
            prim if fuses && !matches!(prim, Prim::Reduce(..) | Prim::Scatter(..)) => {
                self.states[value.index()].origin = self.join_origins(node);
                let size = 1 + node.operands.iter().map(|&operand| self.state(operand).pending).sum::<usize>();
                self.states[value.index()].pending = size;
                if size > MAX_PENDING {
                    self.place(value, None);
                }
                return;
            }
            _ => self.single(value, node),
        };
        self.states[value.index()].access = Some(access);
    }

    /// The last origin of a node's operands. What follows from an earlier one is finished in that one's epilogue, where
    /// its kernel may do it in registers.
    fn join_origins(&mut self, node: &Node) -> Option<usize> {
        let origin =
            |this: &Self, operand| this.state(operand).origin.filter(|_| this.uses[this.root(operand).index()] == 1);
        let last = self.latest(node.operands.iter().filter_map(|&operand| origin(self, operand)));
        for &operand in &node.operands {
            if self.is_pending(operand) && origin(self, operand).is_some_and(|own| Some(own) != last) {
                self.stored(operand);
            }
        }
        last
    }

    fn single(&mut self, value: Value, node: &Node) -> Access {
        let types: Vec<_> = node.operands.iter().map(|&operand| &self.graph[operand].ty).collect();
        let tuned = self.backend.is_tuned(node, &types);
        let in_place = matches!(node.prim, Prim::Scatter(..));
        let mut operands = Vec::new();
        for (&operand, ty) in node.operands.iter().zip(types).skip(in_place.into()) {
            let strided = (tuned && node.prim == Prim::Dot).then(|| self.shaped(operand));
            let forwards = strided.filter(|access| access.layout.axes.iter().all(|axis| axis.1 >= 0));
            operands.push((forwards.unwrap_or_else(|| self.contiguous(operand)), ty.clone()));
        }
        let result = if in_place { self.expendable(node.operands[0]) } else { self.next_result(&node.ty) };
        let epilogue = tuned.then(|| Group { count: node.ty.count(), ops: Vec::new() });
        let mut single =
            Single { prim: node.prim.clone(), operands, result: (result.clone(), node.ty.clone()), epilogue };
        let flipped = (tuned && self.flipped.contains(&value)).then(|| single.flip());
        let step = self.push(Step::Single(single.into()), None);
        self.producers[result.buffer] = Some(step);
        let state = &mut self.states[value.index()];
        state.home = (tuned && flipped.is_none()).then_some(step);
        state.origin = state.home;
        flipped.unwrap_or(result)
    }

    /// The value in memory, in any layout.
    pub fn stored(&mut self, value: Value) -> Access {
        let root = self.root(value);
        if let Some(access) = &self.state(root).access {
            return access.clone();
        }
        let (step, member) = match self.state(root).home {
            Some(step) => (step, self.members[&(step, root)]),
            None => self.place(root, None),
        };
        let access = self.buffer(Memory::Arena(0), &self.graph[root].ty, Some(step));
        self.append(step, Op::Store(member, access.clone()));
        self.states[root.index()].access.insert(access).clone()
    }

    pub fn copy_of(&mut self, value: Value) -> Access {
        let from = self.stored(value);
        let to = self.next_result(&self.graph[value].ty);
        self.push(Step::Copy { from, to: to.clone() }, None);
        to
    }

    /// The value in memory, in row-major order.
    pub fn contiguous(&mut self, value: Value) -> Access {
        let access = self.stored(value);
        if access.layout.is_contiguous() {
            return access;
        }
        let (copy, root) = (self.copy_of(value), self.root(value));
        self.states[root.index()].access.insert(copy).clone()
    }

    /// The value in memory, with a stride for each of its own axes.
    pub fn shaped(&mut self, value: Value) -> Access {
        let (access, shape) = (self.stored(value), &self.graph[value].ty.shape);
        match access.layout.reshaped(shape) {
            Some(layout) => Access { layout, ..access },
            None => {
                let copy = self.contiguous(value);
                Access { layout: Layout { offset: copy.layout.offset, ..Layout::contiguous(shape) }, ..copy }
            }
        }
    }

    /// Whether a view is all of a buffer in the arena, in order.
    pub fn is_whole_intermediate(&self, access: &Access) -> bool {
        let buffer = &self.buffers[access.buffer];
        matches!(buffer.memory, Memory::Arena(_))
            && access.layout.is_contiguous()
            && access.layout.count() * access.dtype.size() == buffer.bytes
    }

    /// The value in a buffer that may be overwritten.
    pub fn expendable(&mut self, value: Value) -> Access {
        let (access, root) = (self.stored(value), self.root(value));
        let is_view = matches!(self.graph[root].prim, Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_));
        let is_sole = self.uses[root.index()] == 1 && !is_view && self.is_whole_intermediate(&access);
        if is_sole { access } else { self.copy_of(value) }
    }

    fn own_buffer(&mut self, value: Value) -> Access {
        let access = self.stored(value);
        if self.is_whole_intermediate(&access) { access } else { self.copy_of(value) }
    }

    pub fn append(&mut self, step: usize, op: Op) -> usize {
        let ops = &mut self.steps[step].1.group_mut().expect("only groups are joined").ops;
        ops.push(op);
        ops.len() - 1
    }

    pub fn latest(&self, steps: impl IntoIterator<Item = usize>) -> Option<usize> {
        steps.into_iter().max_by_key(|&step| self.steps[step].0)
    }

    /// The step that a value which is no longer pending becomes available in.
    fn producer(&self, value: Value) -> Option<usize> {
        let state = self.state(value);
        match &state.sparse {
            Some(operands) => self.latest(operands.iter().filter_map(|operand| self.producers[operand.buffer])),
            None => state.home.or_else(|| self.producers[state.access.as_ref()?.buffer]),
        }
    }

    /// Makes a value a member of a group that can hold its `reduction` too, and returns the step and the position in it.
    pub fn place(&mut self, value: Value, reduction: Option<&Node>) -> (usize, usize) {
        let (mut cone, mut leaves, mut stack) = (BTreeSet::new(), BTreeSet::new(), vec![self.root(value)]);
        while let Some(next) = stack.pop() {
            if !self.is_pending(next) {
                leaves.insert(next);
            } else if cone.insert(next) {
                stack.extend(self.graph[next].operands.iter().map(|&operand| self.root(operand)));
            }
        }
        let last_dtype = |node: &Node| self.graph[node.operands[node.operands.len() - 1]].ty.dtype;
        let mut nodes = cone.iter().map(|&member| &self.graph[member]).chain(reduction);
        let is_general = nodes.any(|node| self.backend.is_general(node, last_dtype(node)));
        // The slower kind reads a sparse table from memory, like any other.
        for &leaf in leaves.iter().filter(|_| is_general) {
            if self.state(leaf).sparse.is_some() {
                self.stored(leaf);
                self.states[leaf.index()].sparse = None;
            }
        }
        let step = self.choose_step(self.graph[value].ty.count(), &leaves, reduction.is_none(), is_general);
        self.general.extend(is_general.then_some(step));
        leaves.into_iter().for_each(|leaf| _ = self.member(leaf, step));
        for next in cone {
            self.member(next, step);
            self.states[next.index()] = State { home: Some(step), ..State::default() };
        }
        (step, self.members[&(step, self.root(value))])
    }

    /// The position of a value in a step, to which it is added if need be.
    fn member(&mut self, value: Value, step: usize) -> usize {
        if let Some(&member) = self.members.get(&(step, value)) {
            return member;
        }
        let node = &self.graph[value];
        let op = if self.is_pending(value) || self.is_worth_repeating(value, step) {
            let operands = node.operands.iter().map(|&operand| self.member(self.root(operand), step)).collect();
            Op::Apply(node.prim.clone(), operands, node.ty.dtype)
        } else {
            self.load(value, step)
        };
        let member = self.append(step, op);
        *self.members.entry((step, value)).or_insert(member)
    }

    /// The operation with which a step reads a value from memory.
    fn load(&mut self, value: Value, step: usize) -> Op {
        if let Some(operands) = self.state(value).sparse.clone() {
            let [indices, rows] = operands.map(|operand| self.snapshot(operand));
            return Op::Sparse { indices, rows };
        }
        let stored = self.stored(value);
        let access = self.safe_from_overwriting(stored);
        if access.layout.collapsed().axes.iter().all(|axis| axis.1 != 0) && matches!(self.steps[step].1, Step::Fused(_))
        {
            self.last_loader.insert(access.buffer, step);
        }
        Op::Load(access)
    }

    /// The step that produces the last of the leaves, or one that reads a leaf anyway, or else a new one.
    fn choose_step(
        &mut self,
        count: usize,
        leaves: &BTreeSet<Value>,
        may_be_epilogue: bool,
        is_general: bool,
    ) -> usize {
        let last = self.latest(leaves.iter().filter_map(|&leaf| self.producer(leaf)));
        let can_join = |&step: &usize| {
            let (time, held) = &self.steps[step];
            let has_room = held.group().is_some_and(|group| group.count == count && group.ops.len() <= MAX_PENDING);
            let is_ready =
                |&leaf: &Value| self.state(leaf).home == Some(step) || self.time(self.producer(leaf)) < *time;
            has_room
                && (may_be_epilogue || matches!(held, Step::Fused(_)))
                && self.general.contains(&step) == is_general
                && *time > self.time(self.fence)
                && leaves.iter().all(is_ready)
        };
        let readers = leaves.iter().filter_map(|&leaf| self.last_loader.get(&self.state(leaf).access.as_ref()?.buffer));
        last.into_iter().chain(readers.copied()).find(can_join).unwrap_or_else(|| {
            let early = (count <= SMALL && self.fence.is_none()).then(|| self.time(last).0);
            self.push(Step::Fused(Group { count, ops: Vec::new() }), early)
        })
    }
}
