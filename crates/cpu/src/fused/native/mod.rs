//! Machine code for a group, made when it is planned, on x86-64 with AVX2 or AVX-512.
//!
//! The code walks a block of rows. It keeps values in registers, takes four vectors at a time so that their
//! latencies overlap, and reads, writes and folds operands where they are. Groups that differ only in their sizes and
//! places share one [`Function`].
#![allow(unsafe_code)]

mod assemble;
mod trace;
mod wide;

use std::sync::{Arc, LazyLock};

use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub(super) use self::trace::{Copies, Tracer};
use super::Cursor;
use super::recipe::Recipe;

/// Functions that are remembered. Each takes a page or two.
const MAX_KEPT: usize = 1024;

pub(super) struct Function {
    memory: Mmap,
    /// Where the instructions start, after the constants.
    entry: usize,
    /// Floats of scratch space that it needs.
    pub frame_len: usize,
}

impl Function {
    /// `None` if the recipe needs what native code cannot do, or the system allows no code to be made.
    pub fn of(recipe: &Recipe) -> Option<Arc<Self>> {
        static KNOWN: LazyLock<Mutex<FxHashMap<Recipe, Arc<Function>>>> = LazyLock::new(Mutex::default);
        if let Some(known) = KNOWN.lock().get(recipe) {
            return Some(known.clone());
        }
        let assembly = assemble::assemble(&trace::trace(recipe)?).expect("the instructions have their operands");
        let mut memory = MmapMut::map_anon(assembly.bytes.len()).ok()?;
        memory.copy_from_slice(&assembly.bytes);
        let function = Self { memory: memory.make_exec().ok()?, entry: assembly.entry, frame_len: assembly.frame_len };
        let mut known = KNOWN.lock();
        if known.len() >= MAX_KEPT {
            known.clear();
        }
        Some(known.entry(recipe.clone()).or_insert(function.into()).clone())
    }

    /// Computes `len` positions of one or more rows, and moves the cursors past them.
    ///
    /// # Safety
    /// The processor has FMA and the recipe's vectors. There is a cursor for each of the recipe's streams, whose `step` is the bytes
    /// from one row to the next, and which has room for what the stream touches. `frame` has `frame_len` floats.
    #[inline(always)]
    pub unsafe fn run(&self, cursors: *mut Cursor, rows: usize, len: usize, frame: *mut f32) {
        type Entry = unsafe extern "sysv64" fn(*mut Cursor, usize, usize, *mut f32);
        // SAFETY: the code at the entry follows this convention, and touches only what the caller vouches for.
        unsafe {
            std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr().add(self.entry))(cursors, rows, len, frame)
        }
    }
}
