//! Work without the GIL that Ctrl-C stops.
//!
//! Python's own handler only notes a signal, for when its main thread next runs Python. So while that thread works
//! here, a handler of ours stands before it and wakes a thread that cancels the work. It is put there anew for each
//! call, because notebooks set their handler anew for each cell.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{mem, ptr, thread};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use ringstep::{Cancellation, Result};
use ringstep_tensor::error;

use crate::errors::OrRaise;

/// How long work that has been asked to stop gets to do so by itself.
const GRACE: Duration = Duration::from_secs(1);

static PYTHONS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static PRESSES: AtomicUsize = AtomicUsize::new(0);
/// The pipe that wakes the cancelling thread, once that runs.
static ALARM: AtomicI32 = AtomicI32::new(-1);
/// What the main thread is in: more than one work if a callback has started another.
static WORKS: Mutex<Vec<Work>> = Mutex::new(Vec::new());

thread_local!(static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) });

#[derive(Clone)]
struct Work {
    cancellation: Cancellation,
    stop: Option<Arc<AtomicBool>>,
    /// The count of presses that ends it.
    due: usize,
}

/// Runs `work` without the GIL. Ctrl-C cancels it and the functions that it calls, and raises `KeyboardInterrupt`.
pub fn interruptible<T: Send>(py: Python<'_>, work: impl FnOnce(&Cancellation) -> Result<T> + Send) -> PyResult<T> {
    stoppable(py, None, work)
}

/// As [`interruptible`], but Ctrl-C first sets `stop`, so that training can end at a checkpoint.
pub fn stoppable<T: Send>(
    py: Python<'_>,
    stop: Option<Arc<AtomicBool>>,
    work: impl FnOnce(&Cancellation) -> Result<T> + Send,
) -> PyResult<T> {
    let cancellation = Cancellation::default();
    let watch = Watch::start(py, &cancellation, stop)?;
    py.check_signals()?;
    let outcome = py.detach(|| ringstep::cancellable(&cancellation, || work(&cancellation)));
    drop(watch);
    py.check_signals()?;
    outcome.or_raise()
}

/// For a wait that cannot be cancelled: it runs on a thread of its own, which Ctrl-C leaves behind.
pub fn abandonable<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = channel();
    thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(work())))?;
    let receiver = Mutex::new(receiver);
    loop {
        match py.detach(|| receiver.lock().recv_timeout(Duration::from_millis(50))) {
            Ok(outcome) => return outcome.or_raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => return Err(error!(Internal, "a thread has panicked")).or_raise(),
        }
    }
}

/// Forgets the parent's threads in the child of a `fork`, whose only thread is now the main one.
#[pyfunction]
pub fn after_fork() {
    ringstep::after_fork();
    ALARM.store(-1, SeqCst);
    IS_MAIN.set(None);
}

/// Our handler, for as long as this lives. It holds the action that was there before.
struct Watch(libc::sigaction);

impl Watch {
    fn start(py: Python<'_>, cancellation: &Cancellation, stop: Option<Arc<AtomicBool>>) -> PyResult<Option<Self>> {
        let Some(patience) = presses_that_cancel(py)? else { return Ok(None) };
        // SAFETY: zeros are a valid action, and a call without a new one changes nothing.
        let before = unsafe {
            let mut before: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGINT, ptr::null(), &mut before);
            before
        };
        // A library has put its own handler in Python's place.
        if before.sa_flags & libc::SA_SIGINFO != 0 || [libc::SIG_DFL, libc::SIG_IGN].contains(&before.sa_sigaction) {
            return Ok(None);
        }
        if ALARM.load(SeqCst) < 0 {
            start_canceller()?;
        }
        WORKS.lock().push(Work { cancellation: cancellation.clone(), stop, due: PRESSES.load(SeqCst) + patience });
        let ours = on_interrupt as extern "C" fn(c_int) as usize;
        if before.sa_sigaction != ours {
            PYTHONS_HANDLER.store(before.sa_sigaction, SeqCst);
        }
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::sigaction(libc::SIGINT, &libc::sigaction { sa_sigaction: ours, ..before }, ptr::null_mut()) };
        Ok(Some(Self(before)))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: this action was in place before.
        unsafe { libc::sigaction(libc::SIGINT, &self.0, ptr::null_mut()) };
        WORKS.lock().pop();
    }
}

/// A program's own handler may want the call to finish, so only a second Ctrl-C overrules that.
fn presses_that_cancel(py: Python<'_>) -> PyResult<Option<usize>> {
    static GET_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static DEFAULT_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if IS_MAIN.get().is_none() {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        IS_MAIN.set(Some(main.eq(threading.call_method0("get_ident")?)?));
    }
    if IS_MAIN.get() == Some(false) {
        return Ok(None);
    }
    // `signal.getsignal` spends microseconds on looking the result up in an enum.
    let handler = GET_HANDLER.import(py, "_signal", "getsignal")?.call1((libc::SIGINT,))?;
    let is_default = handler.is(DEFAULT_HANDLER.import(py, "_signal", "default_int_handler")?);
    Ok(handler.is_callable().then_some(if is_default { 1 } else { 2 }))
}

extern "C" fn on_interrupt(signal: c_int) {
    // SAFETY: `Watch::start` stored a handler of this type before it installed this one, and `write` may be called
    // in a handler. Python's goes first, so that the signal is noted by the time that the work ends.
    unsafe {
        mem::transmute::<usize, extern "C" fn(c_int)>(PYTHONS_HANDLER.load(SeqCst))(signal);
        PRESSES.fetch_add(1, SeqCst);
        libc::write(ALARM.load(SeqCst), [0u8].as_ptr().cast(), 1);
    }
}

fn start_canceller() -> io::Result<()> {
    let (mut alarms, alarm) = io::pipe()?;
    thread::Builder::new().name("ringstep-ctrl-c".into()).spawn(move || {
        while alarms.read_exact(&mut [0]).is_ok() {
            let due = Vec::from_iter(WORKS.lock().iter().filter(|work| work.due <= PRESSES.load(SeqCst)).cloned());
            let (gentle, abrupt): (Vec<_>, Vec<_>) = due.iter().partition(|work| work.stop.is_some());
            abrupt.iter().for_each(|work| work.cancellation.cancel());
            if !gentle.is_empty() {
                gentle.iter().flat_map(|work| &work.stop).for_each(|stop| stop.store(true, SeqCst));
                thread::sleep(GRACE);
                gentle.iter().for_each(|work| work.cancellation.cancel());
            }
        }
    })?;
    ALARM.store(alarm.into_raw_fd(), SeqCst);
    Ok(())
}
