//! The likeliest labels of a sequence of scores whose last class is blank.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ringstep_tensor::{DType, Result, Tensor, ensure};
use rustc_hash::FxHashMap;

use super::common::{axis_in, expect_shape, sizes};
use crate::Kernel::Host;
use crate::Lowering;
use crate::registry::Registry;

/// Real searches keep some hundreds of paths.
const MAX_BEAM_WIDTH: usize = 1 << 16;

pub(super) fn declare(ops: &mut Registry) {
    ops.declare(
        "CTCGreedyDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: int64, decoded_values: int64, \
         decoded_shape: int64, log_probability: T) {merge_repeated: bool = false, blank_index: int = -1, \
         T: type = float32}",
        Host(greedy),
    );
    ops.declare(
        "CTCBeamSearchDecoder(inputs: T, sequence_length: int32) -> (decoded_indices: top_paths*int64, \
         decoded_values: top_paths*int64, decoded_shape: top_paths*int64, log_probability: T) {beam_width: int, \
         top_paths: int, merge_repeated: bool = true, T: type = float32}",
        Host(beam_search),
    );
}

/// Labels and their score.
type Path = (Vec<usize>, f64);

/// Outputs the `count` paths that `decode` finds for each example's steps: sparse matrices, and then the scores.
fn decode_each(cx: &mut Lowering, count: usize, decode: impl Fn(&[&[f64]]) -> Result<Vec<Path>>) -> Result<()> {
    let [scores, lengths] = cx.inputs()?;
    let [time, batch, classes] = sizes(scores, "the inputs")?;
    ensure!(time > 0 && classes > 0, "the inputs of shape {} have no steps or no classes", scores.shape());
    expect_shape(lengths, &[batch], "sequence_length")?;
    cx.checked_indices(lengths, time + 1, "length")?;
    let (scores, mut found) = (cx.known(0)?.to_vec::<f64>()?, Vec::new());
    for (example, length) in cx.ints(1)?.into_iter().enumerate() {
        let steps = scores.chunks_exact(classes).skip(example).step_by(batch).take(length as usize);
        found.push(decode(&Vec::from_iter(steps))?);
    }
    let mut outputs = [const { Vec::new() }; 3];
    for rank in 0..count {
        let rows = || found.iter().map(|paths| &paths[rank].0);
        let places = rows().zip(0..).flat_map(|(labels, row)| (0..labels.len() as i64).flat_map(move |at| [row, at]));
        let labels: Vec<_> = rows().flatten().map(|&label| label as i64).collect();
        outputs[0].push(Tensor::new([labels.len(), 2], &Vec::from_iter(places))?);
        outputs[1].push(Tensor::vector(&labels));
        outputs[2].push(Tensor::vector(&[batch, rows().map(Vec::len).max().unwrap_or(0)].map(|size| size as i64)));
    }
    let scores = Tensor::new([batch, count], &Vec::from_iter(found.iter().flatten().map(|path| path.1)))?;
    outputs.into_iter().flatten().try_for_each(|output| cx.output_constant(output))?;
    cx.output_constant(scores.cast(cx.attr::<DType>("T")?)?)
}

fn greedy(cx: &mut Lowering) -> Result<()> {
    let (blank, merges) = (axis_in(cx.attr("blank_index")?, cx.input(0)?.size(2)?), cx.attr("merge_repeated")?);
    let blank = blank.map_err(|error| error.context("blank_index"))?;
    decode_each(cx, 1, |steps| {
        let best = |step: &&[f64]| (0..step.len()).fold(0, |best, at| if step[at] > step[best] { at } else { best });
        let mut labels: Vec<_> = steps.iter().map(best).collect();
        let score: f64 = steps.iter().zip(&labels).map(|(step, &label)| step[label]).sum();
        if merges {
            labels.dedup();
        }
        labels.retain(|&label| label != blank);
        Ok(vec![(labels, -score)])
    })
}

fn beam_search(cx: &mut Lowering) -> Result<()> {
    let (width, count, merges) = (cx.attr("beam_width")?, cx.attr("top_paths")?, cx.attr("merge_repeated")?);
    ensure!((1..=MAX_BEAM_WIDTH).contains(&width), "beam_width must be from 1 to {MAX_BEAM_WIDTH}, not {width}");
    decode_each(cx, count, |steps| {
        let mut search = Search::new(width);
        steps.iter().for_each(|step| search.advance(step));
        ensure!(count <= search.beam.len(), "the search found {} paths, not {count}", search.beam.len());
        Ok(search.beam[..count].iter().map(|&prefix| search.path(prefix, merges)).collect())
    })
}

fn log_add(a: f64, b: f64) -> f64 {
    if a.min(b) == f64::NEG_INFINITY { a.max(b) } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// The log-probability of a prefix: in all, and of the alignments that end in a blank or in its last label.
#[derive(Clone, Copy)]
struct Likelihood {
    total: f64,
    blank: f64,
    label: f64,
}

const NEVER: Likelihood = Likelihood { total: f64::NEG_INFINITY, blank: f64::NEG_INFINITY, label: f64::NEG_INFINITY };

/// A node of the tree of label sequences. The root is the first.
struct Prefix {
    parent: usize,
    label: usize,
    before: Likelihood,
    /// `NEVER` unless it is in the beam.
    now: Likelihood,
}

impl Prefix {
    /// The likelihood, before this step, of the alignments after which `label` counts as a new one.
    fn leading_to(&self, label: usize) -> f64 {
        if label == self.label { self.before.blank } else { self.before.total }
    }
}

/// The beam while it fills, with the least likely prefix on top.
#[derive(Default)]
struct Contenders(BinaryHeap<Reverse<(i64, usize)>>);

impl Contenders {
    fn push(&mut self, total: f64, prefix: usize) {
        // The bits of a float, arranged to rise with it.
        let bits = total.to_bits() as i64;
        self.0.push(Reverse((bits ^ ((bits >> 63) as u64 >> 1) as i64, prefix)));
    }
}

struct Search {
    width: usize,
    prefixes: Vec<Prefix>,
    children: FxHashMap<(usize, usize), usize>,
    /// From the likeliest on.
    beam: Vec<usize>,
}

impl Search {
    fn new(width: usize) -> Self {
        let root =
            Prefix { parent: 0, label: usize::MAX, before: NEVER, now: Likelihood { total: 0.0, blank: 0.0, ..NEVER } };
        Self { width, prefixes: vec![root], children: FxHashMap::default(), beam: vec![0] }
    }

    fn advance(&mut self, scores: &[f64]) {
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let all = top + scores.iter().map(|score| (score - top).exp()).sum::<f64>().ln();
        let (Self { width, prefixes, children, beam }, blank) = (self, scores.len() - 1);
        beam.iter().for_each(|&at| prefixes[at].before = prefixes[at].now);
        let mut next = Contenders::default();
        for &at in &*beam {
            let Prefix { parent, label, before, .. } = prefixes[at];
            let is_fed = prefixes[parent].now.total > NEVER.total;
            let arriving = if is_fed { prefixes[parent].leading_to(label) } else { NEVER.total };
            let label = scores.get(label).map_or(NEVER.total, |score| log_add(before.label, arriving) + score - all);
            let blank = before.total + scores[blank] - all;
            prefixes[at].now = Likelihood { total: log_add(blank, label), blank, label };
            next.push(prefixes[at].now.total, at);
        }
        let floor = |next: &Contenders, prefixes: &[Prefix]| match next.0.peek() {
            Some(Reverse((_, least))) if next.0.len() == *width => prefixes[*least].now.total,
            _ => NEVER.total,
        };
        for &parent in &*beam {
            if prefixes[parent].before.total <= floor(&next, prefixes) {
                continue;
            }
            for (label, score) in scores[..blank].iter().enumerate() {
                let total = prefixes[parent].leading_to(label) + score - all;
                let known = children.get(&(parent, label)).copied();
                if known.is_some_and(|child| prefixes[child].now.total > NEVER.total) {
                    continue;
                } else if total > floor(&next, prefixes) {
                    let child = known.unwrap_or_else(|| {
                        children.insert((parent, label), prefixes.len());
                        prefixes.push(Prefix { parent, label, before: NEVER, now: NEVER });
                        prefixes.len() - 1
                    });
                    prefixes[child].now = Likelihood { total, label: total, ..NEVER };
                    if let Some(Reverse((_, least))) = (next.0.len() == *width).then(|| next.0.pop()).flatten() {
                        prefixes[least].now = NEVER;
                    }
                    next.push(total, child);
                } else if let Some(child) = known {
                    prefixes[child].before = NEVER;
                }
            }
        }
        *beam = next.0.into_sorted_vec().into_iter().map(|Reverse((_, prefix))| prefix).collect();
    }

    fn path(&self, last: usize, merges: bool) -> Path {
        let chain = std::iter::successors(Some(last), |&at| Some(self.prefixes[at].parent)).take_while(|&at| at > 0);
        let mut labels: Vec<_> = chain.map(|at| self.prefixes[at].label).collect();
        labels.reverse();
        if merges {
            labels.dedup();
        }
        (labels, self.prefixes[last].now.total)
    }
}
