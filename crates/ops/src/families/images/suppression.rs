//! Non-maximum suppression: picking the best boxes that do not overlap much.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use ringstep_tensor::{DType, Result, Tensor, bail, ensure};

use crate::families::common::natural;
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
    ops.declare(
        "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32, \
         max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> (nmsed_boxes: float32, \
         nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32) {pad_per_class: bool = false, \
         clip_boxes: bool = true}",
        Host(of_classes),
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

/// The scores above a limit, to be taken from the best on.
fn ranked(scores: &[f32], limit: f32) -> BinaryHeap<Candidate> {
    let candidates = scores.iter().enumerate().map(|(index, &score)| Candidate { index, score, compared: 0 });
    candidates.filter(|candidate| candidate.score > limit).collect()
}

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
        let mut waiting = ranked(&self.scores, self.score_limit);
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

/// A box's least and greatest coordinate on each axis, and its area.
#[derive(Clone, Copy)]
struct Extent {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Extent {
    fn between(low: [f32; 2], high: [f32; 2]) -> Self {
        Self { low, high, area: (high[0] - low[0]).max(0.0) * (high[1] - low[1]).max(0.0) }
    }

    /// Any two opposite corners.
    fn of(&[y1, x1, y2, x2]: &[f32; 4]) -> Self {
        Self::between([y1.min(y2), x1.min(x2)], [y1.max(y2), x1.max(x2)])
    }

    /// The intersection over the union.
    fn overlap(&self, other: &Self) -> f32 {
        let low = [self.low[0].max(other.low[0]), self.low[1].max(other.low[1])];
        let shared = Self::between(low, [self.high[0].min(other.high[0]), self.high[1].min(other.high[1])]).area;
        if shared > 0.0 { shared / (self.area + other.area - shared) } else { 0.0 }
    }
}

fn check_overlap_limit(limit: f32) -> Result<()> {
    ensure!((0.0..=1.0).contains(&limit), "iou_threshold must be in [0, 1], not {limit}");
    Ok(())
}

/// All classes' boxes are taken in one order of scores, so the search ends as soon as an image has enough.
fn of_classes(cx: &mut Lowering) -> Result<()> {
    let (boxes, scores, each, total) = (cx.known(0)?, cx.known(1)?, cx.int(2)?, cx.int(3)?);
    let (overlap_limit, score_limit, clips) = (cx.known(4)?.item()?, cx.known(5)?.item()?, cx.attr("clip_boxes")?);
    let (batch, count, kinds, classes) = match (&boxes.shape()[..], &scores.shape()[..]) {
        (&[batch, count, kinds, 4], &[images, scored, classes])
            if (batch, count) == (images, scored) && (kinds == 1 || kinds == classes) =>
        {
            (batch, count, kinds, classes)
        }
        _ => bail!(InvalidArgument, "boxes of shape {} do not fit scores of shape {}", boxes.shape(), scores.shape()),
    };
    ensure!(each > 0 && total > 0, "the most boxes for a class and in all must be positive, not {each} and {total}");
    check_overlap_limit(overlap_limit)?;
    let (each, total) = (each as usize, total as usize);
    let most = if cx.attr("pad_per_class")? { total.min(each.saturating_mul(classes)) } else { total };
    let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape);
    let (mut best_boxes, mut best_scores) = (zeros(&[batch, most, 4])?, zeros(&[batch, most])?);
    let (mut best_classes, mut found) = (zeros(&[batch, most])?, Tensor::zeros(DType::I32, [batch])?);
    let (corners, scores) = (boxes.values::<f32>()?.as_chunks::<4>().0, scores.values::<f32>()?);
    for image in (0..batch).filter(|_| !scores.is_empty()) {
        let mut kept: Vec<Vec<Extent>> = vec![Vec::new(); classes];
        let mut place = image * most;
        let mut waiting = ranked(&scores[image * count * classes..][..count * classes], score_limit);
        while let Some(best) = waiting.pop().filter(|_| place < (image + 1) * most) {
            let class = best.index % classes;
            let corners = &corners[(image * count + best.index / classes) * kinds + class % kinds];
            let (extent, rivals) = (Extent::of(corners), &mut kept[class]);
            if rivals.len() < each && !rivals.iter().any(|rival| extent.overlap(rival) > overlap_limit) {
                rivals.push(extent);
                let corners = if clips { corners.map(|at| at.clamp(0.0, 1.0)) } else { *corners };
                best_boxes.values_mut()?.as_chunks_mut().0[place] = corners;
                (best_scores.values_mut()?[place], best_classes.values_mut()?[place]) = (best.score, class as f32);
                place += 1;
            }
        }
        found.values_mut()?[image] = (place - image * most) as i32;
    }
    [best_boxes, best_scores, best_classes, found].into_iter().try_for_each(|output| cx.output_constant(output))
}

fn of_boxes(cx: &mut Lowering, outputs: usize) -> Result<()> {
    let (boxes, rules) = (cx.known(0)?, Rules::of(cx)?);
    let (corners, count) = (boxes.to_vec::<f32>()?, rules.scores.len());
    ensure!(boxes.shape()[..] == [count, 4], "boxes of shape {} do not fit {count} scores", boxes.shape());
    check_overlap_limit(rules.overlap_limit)?;
    let extents: Vec<_> = corners.as_chunks().0.iter().map(Extent::of).collect();
    let selected = rules.select(|first, second| extents[first].overlap(&extents[second]));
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
