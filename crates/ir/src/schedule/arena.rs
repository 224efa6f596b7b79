//! Gives every intermediate a fixed place in one arena, reusing the space of those that are dead.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Access, Buffer, Memory, Op, Schedule, Step};

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

/// The most bytes that an arena of slots may have. Beyond that it leaves the caches anyway.
const MOST_IN_SLOTS: usize = 32 << 20;
/// The sizes of the buffers that follow each other in a slot differ by at most this factor.
const SLOT_RANGE: usize = 8;

/// An arena is packed a second way, whose time grows with the square of its buffers, if it is large and they are few.
const WORTH_REPACKING: usize = 4 << 20;
const MOST_REPACKED: usize = 2048;

/// A buffer begins or ends its life.
enum Event {
    Born(usize),
    Dead(usize),
}

pub(super) fn assign(schedule: &mut Schedule, is_shared: bool) {
    let mut events = lifetimes(schedule);
    let buffers = &mut schedule.buffers;
    events.retain(|&(Event::Born(id) | Event::Dead(id))| matches!(buffers[id].memory, Memory::Arena(_)));
    let in_slots = is_shared.then(|| in_slots(&events, buffers)).filter(|&bytes| bytes <= MOST_IN_SLOTS);
    schedule.arena_bytes = in_slots.unwrap_or_else(|| {
        let bytes = packed(&events, buffers);
        largest_first(&events, buffers, bytes).unwrap_or(bytes)
    });
}

/// Puts each buffer, from the largest on, as low as those that live beside it allow. That leaves fewer gaps where
/// lives are long, as in training. Returns the arena's size, unless that is no less than `to_beat` and nothing has moved.
fn largest_first(events: &[Event], buffers: &mut [Buffer], to_beat: usize) -> Option<usize> {
    let mut lives = BTreeMap::new();
    for (time, event) in events.iter().enumerate() {
        match *event {
            Event::Born(id) => _ = lives.insert(id, time..usize::MAX),
            Event::Dead(id) => lives.get_mut(&id)?.end = time,
        }
    }
    if to_beat < WORTH_REPACKING || lives.len() > MOST_REPACKED {
        return None;
    }
    let mut lives = Vec::from_iter(lives);
    lives.sort_by_key(|(id, life)| (Reverse(buffers[*id].bytes), life.start));
    // In the order of their offsets.
    let mut placed: Vec<(Range<usize>, Range<usize>, usize)> = Vec::new();
    for (id, life) in lives {
        let (size, mut offset) = (footprint(buffers[id].bytes), 0usize);
        for (bytes, ..) in placed.iter().filter(|(_, other, _)| other.start < life.end && life.start < other.end) {
            if bytes.start < offset.saturating_add(size) {
                offset = offset.max(bytes.end);
            }
        }
        let end = offset.checked_add(size).filter(|&end| end < to_beat)?;
        placed.insert(placed.partition_point(|(bytes, ..)| bytes.start < offset), (offset..end, life, id));
    }
    placed.iter().for_each(|(bytes, _, id)| buffers[*id].memory = Memory::Arena(bytes.start));
    placed.iter().map(|(bytes, ..)| bytes.end).max()
}

/// Puts each buffer in the tightest gap, and returns the arena's size.
fn packed(events: &[Event], buffers: &mut [Buffer]) -> usize {
    let mut free = FreeList::default();
    for event @ &(Event::Born(id) | Event::Dead(id)) in events {
        let Buffer { memory: Memory::Arena(offset), bytes } = &mut buffers[id] else { continue };
        match event {
            Event::Born(_) => *offset = free.take(footprint(*bytes)),
            Event::Dead(_) => free.give_back(*offset, footprint(*bytes)),
        }
    }
    free.end
}

/// For threads that share each kernel, puts each buffer in the middle of a slot. Kernels cut their results evenly, so a
/// thread mostly writes lines that are in its own cache, and not ones that it must take from a distant one's.
fn in_slots(events: &[Event], buffers: &mut [Buffer]) -> usize {
    let (mut sizes, mut free, mut slots) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for event in events {
        match *event {
            Event::Born(id) => {
                let size = footprint(buffers[id].bytes);
                let larger = free.range((size, 0)..(size.saturating_mul(SLOT_RANGE), usize::MAX)).next();
                let found = larger.or_else(|| free.range((size / SLOT_RANGE, 0)..(size, 0)).next_back()).copied();
                let slot = found.and_then(|found| free.take(&found)).map_or(sizes.len(), |(_, slot)| slot);
                sizes.resize(sizes.len().max(slot + 1), 0);
                sizes[slot] = size.max(sizes[slot]);
                slots.insert(id, slot);
            }
            Event::Dead(id) => _ = free.insert((sizes[slots[&id]], slots[&id])),
        }
    }
    let mut end = 0usize;
    let starts = Vec::from_iter(sizes.iter().map(|&size| {
        let start = end;
        end = end.saturating_add(size);
        start
    }));
    for (id, slot) in slots {
        let margin = (sizes[slot] - buffers[id].bytes) / 2 / CACHE_LINE * CACHE_LINE;
        buffers[id].memory = Memory::Arena(starts[slot].saturating_add(margin));
    }
    end
}

/// Lets results take over dying operands, and lists the lives of the buffers that remain.
fn lifetimes(schedule: &mut Schedule) -> Vec<Event> {
    let mut last_use = vec![0; schedule.buffers.len()];
    for (index, step) in schedule.steps.iter_mut().enumerate() {
        step.for_each_access(|access| last_use[access.buffer] = index);
    }
    // A peer may still be reading a shared buffer at any later time.
    schedule.shared.iter().for_each(|&buffer| last_use[buffer] = usize::MAX);

    let mut events = Vec::new();
    let mut heirs: Vec<usize> = (0..schedule.buffers.len()).collect();
    let mut placed = vec![false; schedule.buffers.len()];
    for index in 0..schedule.steps.len() {
        schedule.steps[index].for_each_access(|access| access.buffer = heirs[access.buffer]);
        for (dying, born) in takeovers(schedule, index, &last_use) {
            (heirs[born], last_use[dying]) = (dying, last_use[born]);
        }
        let mut touched = Vec::new();
        schedule.steps[index].for_each_access(|access| {
            access.buffer = heirs[access.buffer];
            touched.push(access.buffer);
        });
        touched.sort_unstable();
        touched.dedup();
        events
            .extend(touched.iter().filter(|&&id| !std::mem::replace(&mut placed[id], true)).map(|&id| Event::Born(id)));
        events.extend(touched.into_iter().filter(|&id| last_use[id] == index).map(Event::Dead));
    }
    schedule.shared.iter_mut().for_each(|buffer| *buffer = heirs[*buffer]);
    events
}

/// Buffers of whole pages are staggered: streams that are a multiple of a page apart compete for the same cache sets.
fn footprint(bytes: usize) -> usize {
    let lines = bytes.max(1).next_multiple_of(CACHE_LINE);
    if lines.is_multiple_of(PAGE) { lines + 5 * CACHE_LINE } else { lines }
}

/// Pairs of a buffer that a step's group reads for the last time, and one that it can write over it, element by element.
fn takeovers(schedule: &Schedule, index: usize, last_use: &[usize]) -> Vec<(usize, usize)> {
    let step = &schedule.steps[index];
    let Some(group) = step.group() else { return Vec::new() };
    let is_whole = |access: &Access| {
        let buffer = &schedule.buffers[access.buffer];
        matches!(buffer.memory, Memory::Arena(_))
            && access.layout.is_contiguous()
            && group.count * access.dtype.size() == buffer.bytes
    };
    let is_dying = |access: &&Access| {
        let feeds_product = matches!(step, Step::Single(single) if single.operands.iter().any(|(read, _)| read.buffer == access.buffer));
        let mut views = group.ops.iter().filter_map(Op::access).filter(|view| view.buffer == access.buffer);
        last_use[access.buffer] == index && !feeds_product && views.all(is_whole)
    };
    let loads = group.ops.iter().filter_map(|op| if let Op::Load(access) = op { Some(access) } else { None });
    let mut dying: Vec<_> = loads.filter(is_dying).collect();
    // A product's own result comes first: it is the one that is in the cache.
    dying.sort_by_key(|access| {
        (!matches!(step, Step::Single(single) if single.result.0.buffer == access.buffer), access.buffer)
    });
    dying.dedup_by_key(|access| access.buffer);
    let mut pairs = Vec::new();
    for op in &group.ops {
        if let Op::Store(_, born) = op
            && is_whole(born)
            && let Some(found) = dying.iter().position(|access| access.dtype.size() == born.dtype.size())
        {
            pairs.push((dying.remove(found).buffer, born.buffer));
        }
    }
    pairs
}

/// The gaps in an arena that grows when none fits.
#[derive(Default)]
struct FreeList {
    /// Sizes by offset. No two gaps touch.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl FreeList {
    fn take(&mut self, size: usize) -> usize {
        let tightest = self.gaps.iter().filter(|(_, gap)| **gap >= size).min_by_key(|(_, gap)| **gap);
        let at_end = self.gaps.last_key_value().filter(|(offset, gap)| *offset + *gap == self.end);
        let (offset, gap) = tightest.or(at_end).map_or((self.end, 0), |(&offset, &gap)| (offset, gap));
        self.gaps.remove(&offset);
        if gap > size {
            self.gaps.insert(offset + size, gap - size);
        }
        self.end = self.end.max(offset.saturating_add(size));
        offset
    }

    fn give_back(&mut self, offset: usize, size: usize) {
        let size = size + self.gaps.remove(&(offset + size)).unwrap_or(0);
        match self.gaps.range_mut(..offset).next_back() {
            Some((&before, gap)) if before + *gap == offset => *gap += size,
            _ => drop(self.gaps.insert(offset, size)),
        }
    }
}
