//! Writes CUDA source. Shapes and strides are constants in it, and no result depends on the order of threads.
//!
//! A [`Part`] is the body of one kernel. It sees `block`, `threadIdx.x`, its pointers, and the types `U` and `I`, which
//! are wide enough for its positions and addresses. Several parts may end up in one [`kernel`].

pub(crate) mod element;
pub(crate) mod lanes;
pub(crate) mod pass;
mod pointer;
pub(crate) mod positions;
pub(crate) mod sorted;
mod windows;

use ringstep_ir::Layout;
use ringstep_tensor::DType;

pub(crate) use self::pointer::Pointer;
use crate::view::View;

pub(crate) const PRELUDE: &str = include_str!("prelude.cuh");
/// The name of every kernel, each in a module of its own.
pub(crate) const ENTRY: &std::ffi::CStr = c"run";
/// In every block. The prelude has the same number.
pub(crate) const THREADS: usize = 256;
/// Below this, 32 bits hold a position with room to spare for rounding up to whole blocks.
const NARROW: usize = 1 << 30;

#[derive(Clone, Default)]
pub(crate) struct Part {
    pub body: String,
    pub pointers: Vec<Pointer>,
    /// Its work comes in this many units, of which each block takes `share`. Its body knows that as `SHARE`.
    pub units: usize,
    pub share: usize,
    /// How many units a block does at once, if its body takes any share, in as many turns as that needs.
    pub at_once: Option<usize>,
    /// How many positions in a row make a unit, if its units follow their order.
    pub unit_positions: Option<usize>,
    is_wide: bool,
}

impl Part {
    /// A part whose body sees its own number, below `threads`, as `thread`.
    pub fn of_threads(threads: usize) -> Self {
        let mut part = Self::of_blocks(threads.div_ceil(THREADS));
        part.body = format!("const U thread = block * THREADS + threadIdx.x;\nif (thread >= {threads}) return;\n");
        part
    }

    pub fn of_blocks(blocks: usize) -> Self {
        Self { units: blocks, share: 1, is_wide: blocks * THREADS >= NARROW, ..Self::default() }
    }

    pub fn blocks(&self) -> usize {
        self.units.div_ceil(self.share)
    }

    /// Makes room in `U` and `I` for numbers of this size.
    pub fn counts_to(&mut self, number: usize) {
        self.is_wide |= number >= NARROW;
    }

    /// The pointer to a view's first element, and the dtype that it was declared with, which has the same size.
    fn pointer(&mut self, new: Pointer) -> (String, DType) {
        self.counts_to(new.bytes.len() / new.dtype.size());
        // Two pointers to an element that is written would break their `restrict`.
        let is_same = |held: &Pointer| held.place == new.place && held.dtype.size() == new.dtype.size();
        let index = self.pointers.iter().position(is_same).unwrap_or(self.pointers.len());
        match self.pointers.get_mut(index) {
            Some(held) => held.absorb(new),
            None => self.pointers.push(new),
        }
        (format!("p{index}"), self.pointers[index].dtype)
    }

    fn typed(&mut self, pointer: Pointer) -> String {
        match (pointer.dtype, self.pointer(pointer)) {
            (wanted, (name, dtype)) if dtype == wanted => name,
            (wanted, (name, _)) => format!("(({}*){name})", element::stored(wanted)),
        }
    }

    pub fn reads(&mut self, view: &View) -> String {
        self.typed(Pointer::to(view, false))
    }

    pub fn writes(&mut self, view: &View) -> String {
        self.typed(Pointer::to(view, true))
    }

    /// Has it do nothing once a check has failed.
    pub fn guard(&mut self, status: &View) {
        self.body = format!("if ({}[0]) return;\n", self.reads(status)) + &self.body;
    }

    fn parameters(&self, first: usize, is_restricted: bool) -> impl Iterator<Item = String> {
        self.pointers.iter().zip(first..).map(move |(pointer, index)| {
            let constant = if pointer.is_written { "" } else { "const " };
            let restrict = if is_restricted { " __restrict__" } else { "" };
            format!("{constant}{}*{restrict} p{index}", element::stored(pointer.dtype))
        })
    }
}

/// The source of a kernel that runs chains side by side, and takes the pointers of all their parts in order.
/// A chain is one part, or several with the same number of blocks. Each block runs those one after another.
pub(crate) fn kernel(chains: &[Vec<Part>]) -> String {
    let (mut functions, mut calls, mut parameters) = (Vec::new(), String::new(), Vec::new());
    let mut first_block = 0;
    for chain in chains {
        // Within a chain, one part reads what another wrote, which the read-only cache would miss.
        let is_restricted = chain.len() == 1;
        let mut call = |part: &Part| {
            let bits = if part.is_wide { 64 } else { 32 };
            let own: String = part.parameters(0, is_restricted).map(|parameter| format!(", {parameter}")).collect();
            let function = format!(
                "(u{bits} block{own}) {{\ntypedef u{bits} U; typedef i{bits} I;\nconstexpr U SHARE = {};\n{}}}\n",
                part.share, part.body
            );
            let number = functions.iter().position(|known| *known == function).unwrap_or_else(|| {
                functions.push(function);
                functions.len() - 1
            });
            let first = parameters.len();
            parameters.extend(part.parameters(first, is_restricted));
            let arguments: String = (first..parameters.len()).map(|index| format!(", p{index}")).collect();
            format!("part{number}(blockIdx.x - {first_block}{arguments});")
        };
        let parts = Vec::from_iter(chain.iter().map(&mut call)).join(" __syncthreads(); ");
        first_block += chain[0].blocks();
        calls += &format!("if (blockIdx.x < {first_block}) {{ {parts} return; }}\n");
    }
    let functions: String = functions.iter().zip(0..).map(|(text, at)| format!("INLINE void part{at}{text}")).collect();
    let (entry, parameters) = (ENTRY.to_string_lossy(), parameters.join(", "));
    format!("{functions}extern \"C\" __global__ void __launch_bounds__(THREADS) {entry}({parameters}) {{\n{calls}}}\n")
}

/// The address of the position `at`, counted from a layout's first element.
fn address(layout: &Layout, at: &str) -> String {
    let (mut terms, mut inner) = (Vec::new(), 1);
    for (axis, &(size, stride)) in layout.collapsed().axes.iter().enumerate().rev() {
        let divided = if inner > 1 { format!(" / {inner}") } else { String::new() };
        let wrapped = if axis > 0 { format!(" % {size}") } else { String::new() };
        let scaled = if stride != 1 { format!(" * {stride}") } else { String::new() };
        terms.extend((stride != 0).then(|| format!("{at}{divided}{wrapped}{scaled}")));
        inner *= size;
    }
    if terms.is_empty() { "0".into() } else { format!("(I)({})", terms.join(" + ")) }
}
