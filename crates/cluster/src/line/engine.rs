//! The few futures of one connection, polled by whichever thread is at hand.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;

type Boxed = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A waker only sets a flag, so whoever wakes a future from outside must see to it that the engine is polled.
#[derive(Default)]
pub struct Engine {
    tasks: Vec<(Boxed, Arc<Woken>)>,
    spawner: Spawner,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

#[derive(Clone, Default)]
pub struct Spawner(Arc<Mutex<Vec<Boxed>>>);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, future: F) {
        self.0.lock().push(Box::pin(async { _ = future.await }));
    }
}

impl Engine {
    pub fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }

    /// Polls each future that has been woken, and says whether any needs it again.
    pub fn poll(&mut self) -> bool {
        self.tasks.retain_mut(|(future, woken)| {
            !woken.0.swap(false, Ordering::AcqRel)
                || future.as_mut().poll(&mut Context::from_waker(&Waker::from(woken.clone()))).is_pending()
        });
        self.tasks.extend(self.spawner.0.lock().drain(..).map(|future| (future, Arc::new(Woken(true.into())))));
        self.tasks.iter().any(|(_, woken)| woken.0.load(Ordering::Acquire))
    }
}

impl Drop for Engine {
    /// A future that has not started may hold a spawner, and so itself.
    fn drop(&mut self) {
        self.tasks.clear();
        let unstarted = std::mem::take(&mut *self.spawner.0.lock());
        drop(unstarted);
    }
}
