//! Decoding on several threads. These are not the threads that compute, which may be in a training step.

use std::sync::mpsc::sync_channel;
use std::thread;

use parking_lot::Mutex;
use ringstep_tensor::Result;

/// Calls `work` for each item, on this thread and up to `threads - 1` others. Gives the earliest item's error.
pub fn for_each<T>(
    items: impl ExactSizeIterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let (helpers, items, failure) = (threads.min(items.len()), Mutex::new(items.enumerate()), Mutex::new(None));
    let serve = || {
        while failure.lock().is_none() {
            let Some((at, item)) = items.lock().next() else { return };
            if let Err(error) = work(item) {
                let mut earliest = failure.lock();
                earliest.take_if(|(other, _)| *other > at);
                earliest.get_or_insert((at, error));
            }
        }
    };
    thread::scope(|scope| {
        // A thread that cannot start leaves its work to the others.
        (1..helpers).for_each(|_| drop(thread::Builder::new().name("decode".into()).spawn_scoped(scope, serve)));
        serve();
    });
    failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
}

/// Passes what `work` makes of each item to `consume`, in order, while `threads` others work a few items ahead.
pub fn in_order<T: Send, U: Send>(
    items: impl Iterator<Item = T> + Send,
    threads: usize,
    work: impl Fn(T) -> Result<U> + Sync,
    mut consume: impl FnMut(U) -> Result<()>,
) -> Result<()> {
    let mut items = items.peekable();
    let first = items.next();
    if threads <= 1 || items.peek().is_none() {
        return first.into_iter().chain(items).try_for_each(|item| consume(work(item)?));
    }
    let (items, work) = (&Mutex::new(first.into_iter().chain(items)), &work);
    thread::scope(|scope| {
        let (promise, promised) = sync_channel(threads);
        for promise in std::iter::repeat_n(promise, threads) {
            thread::Builder::new().name("decode".into()).spawn_scoped(scope, move || {
                loop {
                    let (deliver, delivered) = sync_channel(1);
                    // The lock is held until the promise is queued, which keeps the order.
                    let mut items = items.lock();
                    let Some(item) = items.next().filter(|_| promise.send(delivered).is_ok()) else { return };
                    drop(items);
                    drop(deliver.send(work(item)));
                }
            })?;
        }
        promised.into_iter().map_while(|delivered| delivered.recv().ok()).try_for_each(|result| consume(result?))
    })
}
