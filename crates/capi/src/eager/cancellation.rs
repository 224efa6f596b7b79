//! Cancellation managers.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::{Mutex, ReentrantMutex};
use ringstep::Cancellation;

use crate::boundary::Text;

pub type TFE_CancellationToken = i64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TFE_CancelCallback {
    pub callback: Option<extern "C" fn(context: *mut c_void)>,
    pub context: *mut c_void,
}

#[derive(Default)]
pub struct TFE_CancellationManager {
    pub(super) cancellation: Cancellation,
    tokens: AtomicI64,
    callbacks: Mutex<BTreeMap<TFE_CancellationToken, TFE_CancelCallback>>,
    /// Held while the callbacks run.
    cancelling: ReentrantMutex<()>,
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewCancellationManager() -> Box<TFE_CancellationManager> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_DeleteCancellationManager(manager: Option<Box<TFE_CancellationManager>>) {
    drop(manager);
}

/// An op stops before it starts, between the stages of a function, or while it waits.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerStartCancel(manager: &TFE_CancellationManager) {
    let _cancelling = manager.cancelling.lock();
    let mut callbacks = manager.callbacks.lock();
    manager.cancellation.cancel();
    let due = std::mem::take(&mut *callbacks);
    drop(callbacks);
    due.into_values().for_each(|due| due.callback.into_iter().for_each(|call| call(due.context)));
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerIsCancelled(manager: &TFE_CancellationManager) -> bool {
    manager.cancellation.is_cancelled() && !manager.cancelling.is_locked()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerIsCancelling(manager: &TFE_CancellationManager) -> bool {
    manager.cancellation.is_cancelled() && manager.cancelling.is_locked()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerGetToken(manager: &TFE_CancellationManager) -> TFE_CancellationToken {
    manager.tokens.fetch_add(1, Ordering::Relaxed)
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerRegisterCallback(
    manager: &TFE_CancellationManager,
    token: TFE_CancellationToken,
    callback: &TFE_CancelCallback,
    _name: Text,
) -> bool {
    let mut callbacks = manager.callbacks.lock();
    let is_in_time = !manager.cancellation.is_cancelled();
    callbacks.extend(is_in_time.then_some((token, *callback)));
    is_in_time
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerTryDeregisterCallback(
    manager: &TFE_CancellationManager,
    token: TFE_CancellationToken,
) -> bool {
    let mut callbacks = manager.callbacks.lock();
    callbacks.remove(&token);
    !manager.cancellation.is_cancelled()
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_CancellationManagerDeregisterCallback(
    manager: &TFE_CancellationManager,
    token: TFE_CancellationToken,
) -> bool {
    let _after_the_callbacks = manager.cancelling.lock();
    TFE_CancellationManagerTryDeregisterCallback(manager, token)
}
