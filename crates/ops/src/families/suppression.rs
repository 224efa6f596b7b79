//! Non-maximum suppression: picking the best boxes that do not overlap much.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use ringstep_tensor::{DType, Result, Tensor, ensure};

use super::common::natural;
use crate::registry::Registry;
use crate::{Kernel, Lowering};

pub(super) fn declare(ops: &mut Registry) {
    use Kernel::Host;
    ops.declare(
        "NonMaxSuppression(boxes: float32, scores: float32, max_output_size: int32) -> (selected_indices: int32) \
         {iou_threshold: float = 0.5}",
        Host(|cx| of_boxes(cx, 1)),
    );
    ops.declare(
        "NonMaxSuppressionV2(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold) -> \
         (selected_indices: int32) {T: type = float32, T_threshold: type = float32}",
        Host(|cx| of_boxes(cx, 1)),
    );
    ops.declare(
        "NonMaxSuppressionV3(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold) -> (selected_indices: int32) {T: type = float32, T_threshold: type = float32}",
        Host(|cx| of_boxes(cx, 1)),
    );
    ops.declare(
        "NonMaxSuppressionV4(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold) -> (selected_indices: int32, valid_outputs: int32) {T: type = float32, \
         T_threshold: type = float32, pad_to_max_output_size: bool = false}",
        Host(|cx| of_boxes(cx, 2)),
    );
    ops.declare(
        "NonMaxSuppressionV5(boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, \
         soft_nms_sigma: T) -> (selected_indices: int32, selected_scores: T, valid_outputs: int32) \
         {T: type = float32, pad_to_max_output_size: bool = false}",
        Host(|cx| of_boxes(cx, 3)),
    );
    ops.declare(
        "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32, \
         overlap_threshold: float32, score_threshold: float32) -> (selected_indices: int32)",
        Host(|cx| {
            let (table, rules) = (cx.known(0)?, Rules::of(cx)?);
            let (overlaps, count) = (table.values::<f32>()?, rules.scores.len());
            ensure!(
                table.shape()[..] == [count, count],
                "overlaps of shape {} do not fit {count} scores",
                table.shape()
            );
            deliver(cx, &rules, &rules.select(|first, second| overlaps[first * count + second]), 1)
        }),
    );
}

struct Rules {
    scores: Vec<f32>,
    most: usize,
    overlap_limit: f32,
    score_limit: f32,
    /// Above zero, an overlap lowers a box's score instead of removing the box.
    softness: f32,
}

struct Candidate {
    index: usize,
    score: f32,
    /// How many of the selected boxes its score accounts for.
    compared: usize,
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        // Adding zero turns -0 into 0.
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

impl Rules {
    /// Each version of the op has the inputs of the one before, and one more.
    fn of(cx: &mut Lowering) -> Result<Self> {
        let (scores, most) = (cx.known(1)?, natural(cx.int(2)?, "max_output_size")?);
        ensure!(scores.shape().rank() == 1, "the scores must be a vector, not of shape {}", scores.shape());
        let mut settings = [cx.attr_or("iou_threshold", 0f32)?, f32::MIN, 0.0];
        for (setting, index) in settings.iter_mut().zip(3..cx.input_count()) {
            *setting = cx.known(index)?.item()?;
        }
        let [overlap_limit, score_limit, softness] = settings;
        ensure!(softness >= 0.0, "soft_nms_sigma cannot be {softness}");
        Ok(Self { scores: scores.to_vec()?, most, overlap_limit, score_limit, softness })
    }

    fn select(&self, overlap: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let candidates = self.scores.iter().enumerate().map(|(index, &score)| Candidate { index, score, compared: 0 });
        let mut waiting: BinaryHeap<_> = candidates.filter(|candidate| candidate.score > self.score_limit).collect();
        let mut selected: Vec<Candidate> = Vec::new();
        while let Some(best) = waiting.pop().filter(|_| selected.len() < self.most) {
            let mut overlaps = selected[best.compared..].iter().rev().map(|other| overlap(best.index, other.index));
            let score = if self.softness > 0.0 {
                overlaps.fold(best.score, |score, overlap| score * (-0.5 / self.softness * overlap * overlap).exp())
            } else if overlaps.any(|overlap| overlap > self.overlap_limit) {
                continue;
            } else {
                best.score
            };
            if score == best.score {
                selected.push(best);
            } else if score > self.score_limit {
                waiting.push(Candidate { score, compared: selected.len(), ..best });
            }
        }
        selected
    }
}

/// The intersection of two boxes over their union. Each is a pair of opposite corners.
fn overlap(first: &[f32], second: &[f32]) -> f32 {
    let sides = |corners: &[f32]| [0, 1].map(|at| (corners[at].min(corners[at + 2]), corners[at].max(corners[at + 2])));
    let area = |sides: [(f32, f32); 2]| sides.iter().map(|(low, high)| (high - low).max(0.0)).product::<f32>();
    let (first, second) = (sides(first), sides(second));
    let shared = area([0, 1].map(|at| (first[at].0.max(second[at].0), first[at].1.min(second[at].1))));
    if shared > 0.0 { shared / (area(first) + area(second) - shared) } else { 0.0 }
}

fn of_boxes(cx: &mut Lowering, outputs: usize) -> Result<()> {
    let (boxes, rules) = (cx.known(0)?, Rules::of(cx)?);
    let (corners, count) = (boxes.to_vec::<f32>()?, rules.scores.len());
    ensure!(boxes.shape()[..] == [count, 4], "boxes of shape {} do not fit {count} scores", boxes.shape());
    ensure!((0.0..=1.0).contains(&rules.overlap_limit), "iou_threshold must be in [0, 1], not {}", rules.overlap_limit);
    let selected = rules.select(|first, second| overlap(&corners[4 * first..], &corners[4 * second..]));
    deliver(cx, &rules, &selected, outputs)
}

/// Outputs the indices; with two `outputs` also their number, and with three their scores before that.
fn deliver(cx: &mut Lowering, rules: &Rules, selected: &[Candidate], outputs: usize) -> Result<()> {
    let length = if cx.attr_or("pad_to_max_output_size", false)? { rules.most } else { selected.len() };
    let (mut indices, mut scores) = (Tensor::zeros(DType::I32, [length])?, Tensor::zeros(DType::F32, [length])?);
    for ((index, score), found) in indices.values_mut::<i32>()?.iter_mut().zip(scores.values_mut()?).zip(selected) {
        (*index, *score) = (found.index as i32, found.score);
    }
    cx.output_constant(indices)?;
    if outputs == 3 {
        cx.output_constant(scores.cast(cx.attr("T")?)?)?;
    }
    if outputs > 1 { cx.output_constant(Tensor::scalar(selected.len() as i32)) } else { Ok(()) }
}
