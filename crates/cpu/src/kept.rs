//! Packed copies of the weights that stay the same from run to run.
//!
//! A weight is packed at the second run that sees one version of it. So a single call, and a variable that changes
//! between calls, cost neither the time nor the memory. Kernels give the same bits with and without a copy.
//! All the plans of a process share their copies.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use ringstep_kernels::{Isa, Packing};
use ringstep_tensor::fits_in_memory;
use ringstep_threads::Team;

use crate::view::{Bases, Pointer, View};
use crate::workspace::Pages;

/// A kernel's operand in a steady parameter or a constant, and how the kernel would have it.
#[derive(Clone)]
pub(crate) struct Weight {
    pub view: View,
    pub packing: Packing,
}

impl Weight {
    /// Floats of its copy, in whole cache lines.
    pub fn copy_len(&self) -> usize {
        self.packing.floats().next_multiple_of(16)
    }
}

/// A weight's version, or `None` for a constant; its address; and its packing.
type Key = (Option<u64>, usize, Packing);

struct Packed {
    start: Pointer,
    /// The copies that one run makes share their memory, so that it can be on huge pages.
    _memory: Arc<Pages>,
    /// Keeps a constant's address from being used again.
    _source: View,
}

static COPIES: LazyLock<Mutex<HashMap<Key, Weak<Packed>>>> = LazyLock::new(Mutex::default);

/// The copies that one run may use.
#[derive(Default)]
pub(crate) struct Kept {
    /// For each weight, its copy or null.
    pub starts: Vec<Pointer>,
    keys: Vec<Option<Key>>,
    _copies: Vec<Option<Arc<Packed>>>,
    /// Whether another run with the same keys has nothing to add.
    is_settled: bool,
}

/// Decides when one executable's weights are packed.
pub(crate) struct Keeper {
    weights: Vec<Weight>,
    isa: Isa,
    /// What the last run used, and how many copies have been made.
    state: Mutex<(Arc<Kept>, usize)>,
}

impl Keeper {
    pub fn new(weights: Vec<Weight>, isa: Isa) -> Self {
        Self { weights, isa, state: Mutex::default() }
    }

    pub fn packings(&self) -> usize {
        self.state.lock().1
    }

    /// # Safety
    /// `bases` are those of a run that is about to start, whose parameters have these versions.
    pub unsafe fn for_run(&self, versions: &[u64], bases: Bases, team: &mut Team) -> Arc<Kept> {
        let key = |Weight { view, packing }: &Weight| {
            let version = view.param().map_or(Some(None), |param| versions.get(param).copied().map(Some))?;
            Some((version, view.pointer(bases).addr(), *packing))
        };
        let (last, packings) = &mut *self.state.lock();
        if (last.is_settled || self.weights.is_empty()) && self.weights.iter().map(key).eq(last.keys.iter().copied()) {
            return last.clone();
        }
        let keys: Vec<_> = self.weights.iter().map(key).collect();
        let find = |key: &Option<Key>| COPIES.lock().get(key.as_ref()?)?.upgrade();
        let mut copies: Vec<_> = keys.iter().map(find).collect();
        let is_unchanged = |index: usize| last.keys.get(index) == Some(&keys[index]);
        let is_settled = (0..keys.len()).all(|index| copies[index].is_some() || is_unchanged(index));
        let due = (0..keys.len()).filter(|&index| copies[index].is_none() && is_unchanged(index));
        let due: HashMap<Key, usize> = due.filter_map(|index| Some((keys[index]?, index))).collect();
        let mut due = Vec::from_iter(due.into_values());
        due.sort_unstable();
        // SAFETY: the caller's promise.
        let made = unsafe { self.pack(&due, bases, team) }.unwrap_or_default();
        if !made.is_empty() {
            let mut all = COPIES.lock();
            all.retain(|_, copy| copy.strong_count() > 0);
            all.extend(due.iter().filter_map(|&index| keys[index]).zip(made.iter().map(Arc::downgrade)));
            drop(all);
            *packings += made.len();
            copies = keys.iter().map(find).collect();
        }
        let starts = copies.iter().map(|copy| copy.as_ref().map_or(Pointer(std::ptr::null_mut()), |copy| copy.start));
        *last = Arc::new(Kept { starts: starts.collect(), keys, _copies: copies, is_settled });
        last.clone()
    }

    /// Copies of these weights, unless they would take a quarter of all memory.
    unsafe fn pack(&self, indices: &[usize], bases: Bases, team: &mut Team) -> Option<Vec<Arc<Packed>>> {
        let weights = || indices.iter().map(|&index| &self.weights[index]);

        let bytes = weights().map(Weight::copy_len).sum::<usize>() * size_of::<f32>();
        if bytes == 0 || !fits_in_memory(bytes.saturating_mul(4)) {
            return None;
        }
        let (mut memory, mut starts) = (Pages::default(), Vec::new());
        let mut rest: &mut [f32] = bytemuck::cast_slice_mut(memory.at_least(bytes).ok()?);
        for weight in weights() {
            let copy = rest.split_off_mut(..weight.copy_len())?;
            // SAFETY: nothing writes to a steady parameter or a constant.
            weight.packing.fill(self.isa, team, unsafe { weight.view.read(bases) }, copy);
            starts.push(Pointer(copy.as_mut_ptr().cast()));
        }
        let memory = Arc::new(memory);
        let packed =
            |(weight, start): (&Weight, _)| Packed { start, _memory: memory.clone(), _source: weight.view.clone() };
        Some(weights().zip(starts).map(packed).map(Arc::new).collect())
    }
}
