//! Passes over positions: fused element-wise work, with its stores and its reductions.
//!
//! A thread takes one position, or four in a row so that it moves 16 bytes at once. In a reduction, neighbouring
//! threads always take neighbouring positions, whichever axes are folded. Where there are too few results to fill the
//! GPU, several blocks share each one, and a second pass folds their partial results.

use ringstep_ir::{BinaryOp, Layout, Prim};
use ringstep_tensor::DType;
use smallvec::SmallVec;

use super::element::{self, identity, narrow, of_partial_sums, reinterpret, stored, wide, widen};
use super::{Part, Pointer, THREADS, address};
use crate::view::View;

/// With fewer positions than this, one a thread is needed to fill the GPU.
const MIN_VECTORIZED: usize = 1 << 16;
/// Four blocks for each of an H100's 132 multiprocessors. It is fixed, so that every card sums in the same order.
const ENOUGH_BLOCKS: usize = 528;
/// Up to this many turns of a thread's loop take less time than a second launch does.
const MAX_TURNS: usize = 16;

/// Hands out room for this many elements.
pub(crate) type Scratch<'a> = dyn FnMut(DType, usize) -> View + 'a;

/// Statements that set `value` to the element at the position `at`.
pub(crate) type Statements<'a> = Box<dyn Fn(&mut Part) -> String + 'a>;

/// One value of each position. Operands are earlier terms.
pub(crate) enum Term<'a> {
    Load(View),
    Literal(DType, String),
    Apply(Prim, SmallVec<[usize; 3]>, DType),
    Computed(DType, Statements<'a>),
}

impl Term<'_> {
    fn dtype(&self) -> DType {
        match self {
            Self::Load(view) => view.dtype,
            Self::Literal(dtype, _) | Self::Apply(_, _, dtype) | Self::Computed(dtype, _) => *dtype,
        }
    }
}

/// Folds a term into a contiguous result, whose view has the stride 0 on the reduced axes.
pub(crate) type Fold = (BinaryOp, usize, View);

#[derive(Default)]
pub(crate) struct Pass<'a> {
    pub count: usize,
    pub terms: Vec<Term<'a>>,
    pub stores: Vec<(usize, View)>,
    pub folds: Vec<Fold>,
}

/// How the threads of a block, and the blocks, divide a reduction.
struct Tiling {
    /// The positions of the results' first terms, and of one result's terms.
    kept: Layout,
    reduced: Layout,
    /// The positions in a row that a thread takes along either kind of axis. One of the two is 1.
    kept_run: usize,
    reduced_run: usize,
    /// Whether the innermost axis is reduced.
    is_by_rows: bool,
    /// The threads of a block that share a result.
    sharers: usize,
    /// The blocks that cover the results once, and how many times they are covered.
    tiles: usize,
    splits: usize,
}

impl Tiling {
    fn new(target: &Layout, may_split: bool) -> Self {
        let axes = target.collapsed().axes;
        let positions = Layout::contiguous(&axes.iter().map(|axis| axis.0).collect());
        let pick = |is_reduced: bool| {
            let picked = positions.axes.iter().zip(&axes).filter(|(_, axis)| (axis.1 == 0) == is_reduced);
            Layout { offset: 0, axes: picked.map(|(&axis, _)| axis).collect() }
        };
        let (kept, reduced, (inner, stride)) = (pick(false), pick(true), axes.last().copied().unwrap_or((1, 1)));
        let (is_by_rows, run) = (stride == 0, run_length(target.count(), inner));
        let (kept_run, reduced_run) = if is_by_rows { (1, run) } else { (run, 1) };
        let (results, terms) = (kept.count() / kept_run, reduced.count() / reduced_run);
        let to_fill = (ENOUGH_BLOCKS * THREADS).div_ceil(results).next_power_of_two();
        let sharers = match is_by_rows {
            true => to_fill.clamp(32, THREADS),
            // Eight neighbours read at least a whole 32-byte sector.
            false => to_fill.min(THREADS / results.next_power_of_two().min(if results > THREADS { 32 } else { 8 })),
        };
        let sharers = sharers.min(terms.next_power_of_two());
        let (tiles, turns) = (results.div_ceil(THREADS / sharers), terms.div_ceil(sharers));
        let splits = if may_split && turns > MAX_TURNS { (ENOUGH_BLOCKS / tiles).clamp(1, turns / 4) } else { 1 };
        Self { kept, reduced, kept_run, reduced_run, is_by_rows, sharers, tiles, splits }
    }
}

fn run_length(count: usize, innermost: usize) -> usize {
    if count >= MIN_VECTORIZED && innermost.is_multiple_of(4) { 4 } else { 1 }
}

/// The stride between four positions in a row, if it is the same for every such run.
fn stride_in_run(view: &View) -> Option<isize> {
    view.layout.collapsed().axes.last().filter(|axis| axis.0.is_multiple_of(4)).map(|axis| axis.1)
}

fn moves_by_fours(view: &View) -> bool {
    let bytes = 4 * view.dtype.size();
    stride_in_run(view) == Some(1)
        && bytes <= 32
        && view.place.alignment() >= bytes
        && view.layout.collapsed().axes.iter().rev().skip(1).all(|axis| axis.1 % 4 == 0)
}

impl<'a> Pass<'a> {
    /// A pass that writes one term to a view, and casts it if their dtypes differ.
    pub fn filling(target: View, term: Term<'a>) -> Self {
        let cast =
            (term.dtype() != target.dtype).then(|| Term::Apply(Prim::Cast(target.dtype), [0][..].into(), target.dtype));
        let terms = Vec::from_iter([term].into_iter().chain(cast));
        Self { count: target.count(), stores: vec![(terms.len() - 1, target)], terms, folds: Vec::new() }
    }

    pub fn copying(from: View, to: View) -> Self {
        Self::filling(to, Term::Load(from))
    }

    /// The parts that do it, in order.
    pub fn parts(&self, scratch: &mut Scratch) -> Vec<Part> {
        if self.count == 0 || (self.stores.is_empty() && self.folds.is_empty()) {
            return Vec::new();
        }
        let mut alike: Vec<Vec<&Fold>> = Vec::new();
        for fold in &self.folds {
            match alike.iter_mut().find(|others| others[0].2.layout.collapsed() == fold.2.layout.collapsed()) {
                Some(others) => others.push(fold),
                None => alike.push(vec![fold]),
            }
        }
        // A store may overwrite what is loaded, so only the last sweep makes it.
        let Some(last) = alike.pop() else { return vec![self.map()] };
        let sweeps = alike.iter().map(|folds| (folds, &[][..])).chain([(&last, &self.stores[..])]);
        sweeps.flat_map(|(folds, stores)| self.sweep(folds, stores, scratch)).collect()
    }

    fn map(&self) -> Part {
        let run = run_length(self.count, self.count);
        let (units, at_once, unit_positions) = (self.count / run, Some(THREADS), Some(run));
        let mut part = Part { units, share: THREADS, at_once, unit_positions, ..Part::default() };
        part.counts_to(self.count);
        let statements = self.statements(&mut part, run, &self.stores, &[]);
        part.body = format!(
            "#pragma unroll 1
for (U done = 0; done < SHARE; done += THREADS) {{
const U unit = done + threadIdx.x, first = (block * SHARE + unit) * {run};
if (unit >= SHARE || first >= {}) return;
{statements}}}
",
            self.count
        );
        part
    }

    fn sweep(&self, folds: &[&Fold], stores: &[(usize, View)], scratch: &mut Scratch) -> Vec<Part> {
        let tiling = Tiling::new(&folds[0].2.layout, true);
        if tiling.splits == 1 {
            return vec![self.reduce(&tiling, folds, stores)];
        }
        let (splits, results) = (tiling.splits, tiling.kept.count());
        let stacked = Layout { offset: 0, axes: [(splits, 0), (results, 1)][..].into() };
        let (mut partial, mut second) = (Vec::new(), Pass { count: splits * results, ..Pass::default() });
        for (index, (op, term, target)) in folds.iter().enumerate() {
            let room = scratch(of_partial_sums(target.dtype), splits * results);
            partial.push((*op, *term, room.clone()));
            second.terms.push(Term::Load(room));
            second.folds.push((*op, index, target.with(stacked.clone())));
        }
        vec![
            self.reduce(&tiling, &Vec::from_iter(&partial), stores),
            second.reduce(&Tiling::new(&stacked, false), &Vec::from_iter(&second.folds), &[]),
        ]
    }

    fn reduce(&self, tiling: &Tiling, folds: &[&Fold], stores: &[(usize, View)]) -> Part {
        let &Tiling { kept_run, reduced_run, sharers, tiles, splits, .. } = tiling;
        let (results, terms, side_by_side) = (tiling.kept.count(), tiling.reduced.count(), THREADS / sharers);
        let (step, column) = match tiling.is_by_rows {
            true => (1, format!("threadIdx.x / {sharers}")),
            false => (side_by_side, format!("threadIdx.x % {side_by_side}")),
        };
        let mut part = Part::of_blocks(tiles * splits);
        part.counts_to(self.count);
        let mut place =
            format!("split = block / {tiles}, start = block % {tiles} * {side_by_side}, share = {side_by_side}");
        if splits == 1 {
            (part.units, part.share, part.at_once) = (results / kept_run, side_by_side, Some(side_by_side));
            part.unit_positions = tiling.reduced.is_contiguous().then_some(terms * kept_run);
            place = "split = 0, start = block * SHARE, share = SHARE".into();
        }
        let (mut starts, mut updates, mut ends) = (String::new(), Vec::new(), String::new());
        for (index, (op, term, target)) in folds.iter().enumerate() {
            let (dtype, total) = (self.terms[*term].dtype(), format!("total{index}[lane % {kept_run}]"));
            let start = vec![identity(*op, dtype); kept_run].join(", ");
            starts += &format!("{} total{index}[] = {{{start}}};\n", wide(dtype));
            updates.push((*term, format!("{total} = {op:?}({total}, {});\n", widen(dtype, &format!("t{term}")))));
            ends += &format!(
                "{total} = ACROSS_THREADS({step}, {sharers}, {op:?}, {total});\n\
                 if (sharer == 0 && is_inside) {}[split * {results} + result + lane] = {};\n",
                part.typed(Pointer::by_position(target, true)),
                narrow(target.dtype, &total),
            );
        }
        let statements = self.statements(&mut part, kept_run * reduced_run, stores, &updates);
        let (kept, reduced) = (address(&tiling.kept, "result"), address(&tiling.reduced, "term"));
        let stride = splits * sharers * reduced_run;
        part.body = format!(
            "const U sharer = threadIdx.x / {step} % {sharers}, {place};
#pragma unroll 1
for (U done = 0; done < share; done += {side_by_side}) {{
const U unit = done + {column}, result = (start + unit) * {kept_run};
const bool is_inside = unit < share && result < {results};
{starts}if (is_inside)
#pragma unroll {}
for (U term = (split * {sharers} + sharer) * {reduced_run}; term < {terms}; term += {stride}) {{
const U first = {kept} + {reduced};
{statements}}}
#pragma unroll
for (U lane = 0; lane < {kept_run}; ++lane) {{
{ends}}}
}}
",
            // A short body needs several turns' loads in flight, and a long one would only take longer to compile.
            if self.terms.len() * kept_run * reduced_run <= 8 { 4 } else { 1 },
        );
        part
    }

    /// The work for `run` positions from `first` on. Each of the `uses` is a term and a statement about it.
    fn statements(&self, part: &mut Part, run: usize, stores: &[(usize, View)], uses: &[(usize, String)]) -> String {
        let mut is_needed = vec![false; self.terms.len()];
        stores.iter().map(|store| store.0).chain(uses.iter().map(|it| it.0)).for_each(|term| is_needed[term] = true);
        for (index, term) in self.terms.iter().enumerate().rev() {
            if let (Term::Apply(_, operands, _), true) = (term, is_needed[index]) {
                operands.iter().for_each(|&operand| is_needed[operand] = true);
            }
        }
        let (mut before, mut each, mut after) = (String::new(), String::new(), String::new());
        for (index, term) in self.terms.iter().enumerate().filter(|(index, _)| is_needed[*index]) {
            let ty = stored(term.dtype());
            let value = match term {
                Term::Literal(_, text) => text.clone(),
                Term::Computed(_, statements) => {
                    format!("[&] {{\n{ty} value;\n{}return value;\n}}()", statements(part))
                }
                Term::Apply(prim, operands, _) => {
                    let names = Vec::from_iter(operands.iter().map(|operand| format!("t{operand}")));
                    element::apply(prim, &names, self.terms[operands[operands.len() - 1]].dtype())
                }
                Term::Load(view) => {
                    let (pointer, held) = part.pointer(Pointer::by_position(view, false));
                    let loaded = if run == 4 && moves_by_fours(view) {
                        let (four, start) = (format!("Four<{}>", stored(held)), address(&view.layout, "first"));
                        before += &format!("const {four} in{index} = *(const {four}*)({pointer} + {start});\n");
                        format!("in{index}.at[lane]")
                    } else {
                        let at = if stride_in_run(view) == Some(0) { "first" } else { "at" };
                        format!("{pointer}[{}]", address(&view.layout, at))
                    };
                    reinterpret(held, view.dtype, &loaded)
                }
            };
            each += &format!("const {ty} t{index} = {value};\n");
        }
        each.extend(uses.iter().map(|(_, statement)| &statement[..]));
        for (index, (term, view)) in stores.iter().enumerate() {
            let (pointer, held) = part.pointer(Pointer::by_position(view, true));
            let value = reinterpret(view.dtype, held, &format!("t{term}"));
            if run == 4 && moves_by_fours(view) {
                let four = format!("Four<{}>", stored(held));
                before += &format!("{four} out{index};\n");
                each += &format!("out{index}.at[lane] = {value};\n");
                after += &format!("*({four}*)({pointer} + {}) = out{index};\n", address(&view.layout, "first"));
            } else {
                each += &format!("{pointer}[{}] = {value};\n", address(&view.layout, "at"));
            }
        }
        match run {
            1 => format!("const U at = first, lane = 0;\n{each}"),
            _ => format!(
                "{before}#pragma unroll\nfor (U lane = 0; lane < 4; ++lane) {{\n\
                 const U at = first + lane;\n{each}}}\n{after}"
            ),
        }
    }
}
