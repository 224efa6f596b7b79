//! The general matrix product, in blocks that fit the caches.
//!
//! A block of the right operand is packed into L2, and strips of the left one pass over it, so the output is finished
//! row by row. An operand that is already in a good layout, or is used too little to repay a copy, is read in place.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Shape;
use crate::machine::MAX_LANES;
use crate::pack::Pack;
use crate::plan::{Call, Finisher, Part, Plan, Schedule};
use crate::product::{Ahead, Factors, Fetching, Left, Product, Right, Rows, Skipping, Tile};
use crate::split::{L2_FLOATS, LARGE_WEIGHTS, aligned_share, chunks, even_size, share, useful_threads, whole_lines};
use crate::tail::BoundTail;
use crate::{Isa, Packing};

/// Rows in a strip: a multiple of the usual tile heights.
const STRIP: usize = 48;
/// Rows that share one packing of the right operand. Their output stays in L3 between blocks of the contraction.
const BAND: usize = 20 * STRIP;
/// A tile's rows of the left operand stay in L1 at this depth.
const MAX_DEPTH: usize = 512;
/// At less depth, loading and storing a tile of the output begins to show.
const MIN_DEPTH: usize = 128;
/// Rows of a large right operand that the prefetcher can follow at once.
const STREAMS: usize = 16;
/// A right operand that spans this little is as good as packed.
const COMPACT: usize = 8 << 10;
/// Operands beyond this come from memory.
const L3_FLOATS: usize = 8 << 20;
/// Rows in a group of the packed left operand.
const GROUP: usize = 8;

#[derive(Debug)]
pub struct Blocked {
    shape: Shape,
    isa: Isa,
    tile: Tile,
    /// Parts along the batch, the rows, the columns and the contraction.
    grid: [usize; 4],
    block_columns: usize,
    block_depth: usize,
    packs_left: bool,
    packs_right: bool,
    /// Whether each strip fetches the next one's operands.
    fetches_ahead: bool,
    /// Whether each product looks for zeros in its left operand.
    may_skip: bool,
}

impl Blocked {
    pub(super) fn new(shape: Shape, isa: Isa, threads: usize) -> Blocked {
        let tile = Tile::choose(isa, shape.m, shape.n);
        let grid = choose_grid(&shape, tile, isa, threads);
        let (m, k) = (shape.m.div_ceil(grid[1]), shape.k.div_ceil(grid[3]));
        let panels = shape.n.div_ceil(tile.columns).div_ceil(grid[2]);
        let n = panels * tile.columns;

        let span = k * shape.rhs[0];
        let is_as_packed = (span <= COMPACT || shape.rhs[0] == tile.columns) && shape.n.is_multiple_of(isa.lanes());
        let packs_right =
            shape.rhs[1] != 1 || (!is_as_packed && (m > 2 * tile.rows || panels == 1 || shape.rhs_is_steady));
        let block_depth = if !packs_right && span > COMPACT && panels > 1 {
            STREAMS.min(k)
        } else if shape.rhs_is_steady && m <= tile.rows {
            // Each weight is used once, so the panels are best read from end to end.
            even_size(k, L2_FLOATS / tile.columns)
        } else if n * MIN_DEPTH.min(k) <= L2_FLOATS {
            // A transposed left operand is packed too, and takes its share of L2.
            even_size(k, if shape.lhs[0] == 1 { MAX_DEPTH / 2 } else { MAX_DEPTH }.min(L2_FLOATS / n))
        } else {
            even_size(k, 2 * MIN_DEPTH)
        };
        let block_columns = even_size(panels, L2_FLOATS / block_depth.max(STREAMS) / tile.columns) * tile.columns;
        let packs_left =
            shape.lhs[0] == 1 && shape.lhs[1] > 2 * GROUP && block_depth * shape.lhs[1] > COMPACT / 2 && panels > 2;
        // Operands that fit L2 are likely to be there, and a few rows have too little arithmetic to hide anything behind.
        // Processors with the widest vectors fetch from L3 quicker by themselves.
        let near = if isa.lanes() == MAX_LANES { L3_FLOATS } else { 2 * L2_FLOATS };
        let fetches_ahead = m > 2 * tile.rows && shape.products().div_ceil(grid[0]) * (m + n) * k > near;
        let may_skip = shape.lhs.contains(&1) && Skipping::suits(isa, tile, [m, n, k], shape.rhs_is_steady);
        Blocked { shape, isa, tile, grid, block_columns, block_depth, packs_left, packs_right, fetches_ahead, may_skip }
    }

    fn packed_right_len(&self) -> usize {
        whole_lines(self.block_depth * if self.packs_right { self.block_columns } else { self.tile.columns })
    }

    /// Where a block's left operand has this row, and where its right operand begins.
    fn operands(&self, block: &Block, row: usize) -> [*const f32; 2] {
        let Shape { lhs, rhs, .. } = self.shape;
        [
            block.matrices[0].wrapping_add(row * lhs[0] + block.depth.start * lhs[1]),
            block.matrices[1].wrapping_add(block.depth.start * rhs[0] + block.columns.start * rhs[1]),
        ]
    }

    fn tiles(&self, rows: usize, columns: usize) -> usize {
        rows.div_ceil(self.tile.rows) * columns.div_ceil(self.tile.columns)
    }

    /// The strip that begins at a block's `row`, to be fetched during so many tiles.
    fn left_ahead(&self, block: &Block, row: usize, tiles: usize) -> Option<Ahead> {
        let sizes = [STRIP.min(block.rows.end - row), block.depth.len()];
        Ahead::new(self.operands(block, row)[0], sizes, self.shape.lhs, tiles)
    }

    /// A block's right operand in the packed copy, if this run has one.
    fn kept_right(&self, block: &Block) -> Option<Right> {
        Some(self.packing()?.right(block.packed?, block.depth.start, block.columns.start / self.tile.columns))
    }

    fn right_ahead(&self, block: &Block, tiles: usize) -> Option<Ahead> {
        let (depth, columns) = (block.depth.len(), block.columns.len());
        match self.kept_right(block) {
            Some(Right { data, step, panel, .. }) => {
                Ahead::new(data, [columns.div_ceil(step), depth * step], [panel, 1], tiles)
            }
            None => Ahead::new(self.operands(block, 0)[1], [depth, columns], self.shape.rhs, tiles),
        }
    }

    /// Computes the first columns of a block of any depth if its left operand is largely zeros, and returns how many.
    unsafe fn skip_zeros(&self, block: &Block, finisher: &mut Finisher) -> usize {
        let (Shape { n, lhs, rhs, .. }, Block { rows, columns, depth, .. }) = (&self.shape, block);
        let tail = block.tail.map(|tail| tail.starting_at(columns.start));
        let right = Factors::Strided(self.operands(block, 0)[1], *rhs);
        let skipping = |rows: &Range<usize>, width| Skipping {
            isa: self.isa,
            tile: self.tile,
            rows: rows.len(),
            columns: width,
            left: Left::matrix(self.operands(block, rows.start)[0], Rows::Strided(lhs[0]), depth.len(), lhs[1]),
            right: self.kept_right(block).map_or(right, Factors::Packed),
            out: block.out.wrapping_add((block.first_out_row + rows.start) * n + columns.start),
            out_rows: Rows::Strided(*n),
            tail: tail.as_ref(),
        };
        // SAFETY: the rectangle is this part's, and no other block is running.
        unsafe {
            let width = skipping(rows, columns.len()).worthwhile_columns();
            for rows in chunks(rows.clone(), even_size(rows.len(), Skipping::MAX_ROWS)).filter(|_| width > 0) {
                skipping(&rows, width).run(block.scratch);
                let out_rows = block.first_out_row + rows.start..block.first_out_row + rows.end;
                finisher.add_rectangle(out_rows, columns.start..columns.start + width, *n);
            }
            width
        }
    }

    unsafe fn run_block(&self, block: &Block, next: Option<&Block>, finisher: &mut Finisher) {
        let (Shape { n, lhs, rhs, .. }, tile) = (&self.shape, self.tile);
        let (depth, columns) = (block.depth.len(), block.columns.len());
        let from = self.operands(block, 0)[1];
        let mut right = Right::matrix(from, rhs[0], tile);
        if let Some(kept) = self.kept_right(block) {
            right = kept;
        } else if self.packs_right || columns < self.isa.lanes() {
            right = Right::packed(block.scratch, depth, tile);
            let (to, width) = (block.scratch, tile.columns);
            // SAFETY: the block is inside the operand, and the scratch was sized for it.
            unsafe {
                Pack { from, strides: *rhs, rows: depth, columns, to, width, panel: right.panel }.run_on(self.isa)
            };
        }
        let packed_rows: Option<[usize; STRIP]> =
            self.packs_left.then(|| std::array::from_fn(|row| row / GROUP * GROUP * depth + row % GROUP));
        let tail = block.tail.filter(|_| block.is_last).map(|tail| tail.starting_at(block.columns.start));
        let next_right = next
            .filter(|_| self.fetches_ahead)
            .and_then(|next| self.right_ahead(next, self.tiles(block.rows.len(), columns)));
        for strip in chunks(block.rows.clone(), STRIP) {
            let (from, tiles) = (self.operands(block, strip.start)[0], self.tiles(strip.len(), columns));
            let next_left = match next {
                _ if !self.fetches_ahead => None,
                Some(next) if strip.end == block.rows.end => self.left_ahead(next, next.rows.start, tiles),
                _ => self.left_ahead(block, strip.end, tiles),
            };
            let mut left = Left::matrix(from, Rows::Strided(lhs[0]), depth, lhs[1]);
            if let Some(packed_rows) = &packed_rows {
                let to = block.scratch.wrapping_add(self.packed_right_len());
                let (strides, panel) = ([lhs[1], lhs[0]], GROUP * depth);
                let pack = Pack { from, strides, rows: depth, columns: strip.len(), to, width: GROUP, panel };
                // SAFETY: as above.
                unsafe { pack.run_on(self.isa) };
                left = Left::matrix(to, Rows::Listed(packed_rows), depth, GROUP);
            }
            let out_rows = block.first_out_row + strip.start..block.first_out_row + strip.end;
            let product = Product {
                tile,
                rows: strip.len(),
                columns,
                left,
                right,
                out: block.out.wrapping_add(out_rows.start * n + block.columns.start),
                out_rows: Rows::Strided(*n),
                accumulate: !block.is_first,
                tail: tail.as_ref(),
            };
            // SAFETY: this part alone writes the rectangle, which is finished after its last block.
            unsafe {
                self.isa.execute(&Fetching(&product, [next_left.as_ref(), next_right.as_ref()]));
                if block.is_last {
                    finisher.add_rectangle(out_rows, block.columns.clone(), *n);
                }
            }
        }
    }
}

struct Block<'a> {
    matrices: [*const f32; 2],
    packed: Option<*const f32>,
    tail: Option<&'a BoundTail>,
    out: *mut f32,
    scratch: *mut f32,
    /// Where this product begins, among the rows of the whole batch.
    first_out_row: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    depth: Range<usize>,
    is_first: bool,
    is_last: bool,
}

impl Plan for Blocked {
    fn schedule(&self) -> Schedule {
        let part_scratch = self.packed_right_len() + if self.packs_left { STRIP * self.block_depth } else { 0 };
        Schedule {
            parts: self.grid.iter().product(),
            part_scratch: part_scratch.max(if self.may_skip { Skipping::SCRATCH } else { 0 }),
            terms: self.grid[3],
            finishes_late: self.grid[3] > 1,
        }
    }

    fn packing(&self) -> Option<Packing> {
        let Shape { n, k, rhs, rhs_is_steady, .. } = self.shape;
        (rhs_is_steady && self.packs_right).then_some(Packing {
            strides: rhs,
            rows: k,
            columns: n,
            width: self.tile.columns,
            is_transformed: false,
        })
    }

    fn tail_width(&self) -> Option<usize> {
        (self.grid[3] == 1).then_some(self.shape.n)
    }

    unsafe fn run_part(&self, call: &Call, part: &mut Part) {
        let Shape { m, n, k, .. } = self.shape;
        let [batch_parts, row_parts, column_parts, terms] = self.grid;
        let (term, rest) = (part.index % terms, part.index / terms);
        let columns = aligned_share(n, self.tile.columns, column_parts, rest % column_parts);
        let rows = share(m, row_parts, rest / column_parts % row_parts);
        let depth = share(k, terms, term);
        // In place, only whole vectors can be read; the ragged end is packed.
        let ragged = columns.end - if self.packs_right { 0 } else { columns.len() % self.isa.lanes() };
        // Each block waits until the next is known, so that it can fetch that one's operands.
        let mut waiting = None;
        for product in share(self.shape.products(), batch_parts, rest / column_parts / row_parts) {
            let whole = Block {
                matrices: self.shape.matrices(call.operands, product),
                packed: call.packed,
                tail: call.tail.as_ref(),
                out: call.term(term),
                scratch: part.scratch,
                first_out_row: product * m,
                rows: rows.clone(),
                columns: columns.clone(),
                depth: depth.clone(),
                is_first: true,
                is_last: true,
            };
            // SAFETY: the block is this part's.
            let done = if self.may_skip { unsafe { self.skip_zeros(&whole, &mut part.finisher) } } else { 0 };
            for rows in chunks(rows.clone(), BAND) {
                let column_blocks = chunks(columns.start + done..ragged, self.block_columns);
                for columns in column_blocks.chain(chunks(ragged..columns.end, self.block_columns)) {
                    for block_depth in chunks(depth.clone(), self.block_depth) {
                        let block = Block {
                            rows: rows.clone(),
                            columns: columns.clone(),
                            is_first: block_depth.start == depth.start,
                            is_last: block_depth.end == depth.end,
                            depth: block_depth,
                            ..whole
                        };
                        if let Some(block) = waiting.replace(block) {
                            // SAFETY: the block lies inside this part.
                            unsafe { self.run_block(&block, waiting.as_ref(), &mut part.finisher) };
                        }
                    }
                }
            }
        }
        // SAFETY: as above.
        waiting.inspect(|block| unsafe { self.run_block(block, None, &mut part.finisher) });
    }
}

/// The cut that gives its largest part the least to do.
fn choose_grid(shape: &Shape, tile: Tile, isa: Isa, threads: usize) -> [usize; 4] {
    /// Fetching a float into a core's cache costs as much as this many multiplications.
    const FETCH: usize = 8;
    let (products, panels) = (shape.products(), shape.n.div_ceil(tile.columns));
    // Steady weights wait in each core's own cache, whereas rows come from the cores that made them.
    let is_near = shape.rhs_is_steady && shape.n * shape.k < LARGE_WEIGHTS;
    let [left_fetch, right_fetch] = if is_near { [4 * FETCH, FETCH / 4] } else { [FETCH; 2] };
    let cost = |grid: &[usize; 4]| {
        let (m, n, k) = (shape.m.div_ceil(grid[1]), panels.div_ceil(grid[2]) * tile.columns, shape.k.div_ceil(grid[3]));
        let summing = if grid[3] > 1 { 8 * FETCH * m * n } else { 0 };
        products.div_ceil(grid[0]) * (m * n * k + (left_fetch * m + right_fetch * n) * k + summing)
    };
    let threads =
        useful_threads(products * (shape.m * shape.n + FETCH * (shape.m + shape.n)) * shape.k / isa.lanes(), threads);
    let mut best = [1; 4];
    for batch in 1..=threads.min(products) {
        for rows in 1..=(threads / batch).min(shape.m) {
            for columns in 1..=(threads / batch / rows).min(panels) {
                for terms in [1, (threads / batch / rows / columns).min(shape.k)] {
                    best = std::cmp::min_by_key(best, [batch, rows, columns, terms], cost);
                }
            }
        }
    }
    best
}
