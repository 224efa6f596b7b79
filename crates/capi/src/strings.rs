//! The elements of string tensors. Their layout is fixed, as TensorFlow's headers read and write them inline.
//!
//! The low two bits of the first byte give the kind, and the size is stored shifted past them.

use std::ffi::{c_char, c_int, c_void};

use crate::boundary::bytes;

pub type TF_TString_Type = c_int;

/// A size in one byte, and then the bytes and a NUL.
const SMALL: usize = 0;
/// A size, a capacity, and a pointer from `malloc`.
const LARGE: usize = 1;
/// A size and a distance from the element, of 32 bits each.
const OFFSET: usize = 2;
/// A size, a pointer, and perhaps an [`Owner`].
const VIEW: usize = 3;
const SMALL_CAPACITY: usize = 22;

#[repr(C)]
#[derive(Default)]
pub struct TF_TString([usize; 3]);

/// What counts the references to a view's bytes.
#[repr(C)]
struct Owner {
    acquire: unsafe extern "C" fn(*mut Owner),
    release: unsafe extern "C" fn(*mut Owner) -> bool,
}

impl TF_TString {
    pub fn new(content: &[u8]) -> Self {
        let size = content.len();
        if size <= SMALL_CAPACITY {
            let mut raw = [0; 24];
            raw[0] = (size << 2 | SMALL) as u8;
            raw[1..][..size].copy_from_slice(content);
            return Self(std::array::from_fn(|word| usize::from_le_bytes(raw.as_chunks().0[word])));
        }
        // SAFETY: the block has room for the content and a NUL.
        unsafe {
            let block = libc::calloc(size + 1, 1).cast::<u8>();
            if block.is_null() {
                std::alloc::handle_alloc_error(std::alloc::Layout::for_value(content));
            }
            block.copy_from_nonoverlapping(content.as_ptr(), size);
            Self([size << 2 | LARGE, size, block.expose_provenance()])
        }
    }

    fn kind(&self) -> usize {
        self.0[0] & 3
    }

    fn span(&self) -> (*const c_void, usize) {
        let ([first, second, third], own) = (self.0, std::ptr::from_ref(self).expose_provenance());
        let (address, size) = match self.kind() {
            SMALL => (own + 1, first & 0xff),
            LARGE => (third, first),
            OFFSET => (own + (first >> 32), first & 0xffff_ffff),
            _ => (second, first),
        };
        (std::ptr::with_exposed_provenance(address), size >> 2)
    }

    pub fn bytes(&self) -> &[u8] {
        let (start, size) = self.span();
        // SAFETY: whoever wrote the element keeps its bytes for as long as it.
        unsafe { bytes(start, size) }
    }
}

impl Drop for TF_TString {
    fn drop(&mut self) {
        let held = std::ptr::with_exposed_provenance_mut::<Owner>(self.0[2]);
        // SAFETY: for these two kinds, the last word is a block from `malloc` or an owner.
        unsafe {
            match self.kind() {
                LARGE => libc::free(held.cast()),
                VIEW if !held.is_null() => _ = ((*held).release)(held),
                _ => {}
            }
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringInit(string: &mut std::mem::MaybeUninit<TF_TString>) {
    string.write(TF_TString::default());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringCopy(target: *mut TF_TString, source: *const c_char, size: usize) {
    // SAFETY: the caller gives this many bytes, which may be the element's own, and an element that was initialized.
    unsafe { *target = TF_TString::new(bytes(source.cast(), size)) };
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringAssignView(target: &mut TF_TString, source: *const c_char, size: usize) {
    *target = TF_TString([size << 2 | VIEW, source.expose_provenance(), 0]);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetDataPointer(string: &TF_TString) -> *const c_char {
    string.span().0.cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetType(string: &TF_TString) -> TF_TString_Type {
    string.kind() as TF_TString_Type
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetSize(string: &TF_TString) -> usize {
    string.span().1
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringGetCapacity(string: &TF_TString) -> usize {
    match string.kind() {
        SMALL => SMALL_CAPACITY,
        LARGE => string.0[1],
        _ => 0,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_StringDealloc(string: &mut TF_TString) {
    *string = TF_TString::default();
}
