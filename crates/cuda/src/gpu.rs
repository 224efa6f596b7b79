//! A logical GPU: a stream on a card, with the memory that its runs share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringstep_collective::Group;
use ringstep_cpu::timeline;
use ringstep_tensor::{DeviceMemory, Result, Shape, Tensor};
use rustc_hash::FxHashMap;

use crate::driver::Card;
use crate::driver::blas::Blas;
use crate::driver::dnn::Dnn;
use crate::driver::memory::{Block, Pinned};
use crate::driver::nccl::{Communicator, Pattern};
use crate::driver::stream::{Kernel, Stream};
use crate::{Precision, compiler};

/// Runs one [`Executable`](crate::Executable) at a time. Several may share a card. A clone is the same one.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    card: &'static Card,
    precision: Precision,
    /// By their source.
    kernels: Mutex<FxHashMap<String, Weak<Kernel>>>,
    session: Mutex<Session>,
}

/// What a run has to itself.
pub(crate) struct Session {
    pub libraries: Libraries,
    pub stream: Stream,
    /// Each grows to the most that any run has needed.
    pub arena: Option<Block>,
    pub mailbox: Option<Pinned>,
}

#[derive(Default)]
pub(crate) struct Libraries {
    pub blas: Option<Blas>,
    pub dnn: Option<Dnn>,
    /// By the name of their group; `None` for a group that NCCL does not serve.
    communicators: FxHashMap<String, Option<Communicator>>,
}

impl Libraries {
    /// Every member of the group asks for it at the same point.
    pub fn communicator(
        &mut self,
        name: &str,
        group: &Group,
        card: &'static Card,
    ) -> Result<Option<&mut Communicator>> {
        if !self.communicators.contains_key(name) {
            self.communicators.insert(name.into(), Communicator::among(group, card)?);
        }
        Ok(self.communicators.get_mut(name).and_then(Option::as_mut))
    }
}

impl Session {
    /// Waits for the stream after some work, however that went, so that its memory can be used again.
    pub fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        let outcome = outcome.and_then(|()| self.stream.wait());
        if outcome.is_err() {
            if self.stream.patience.take().is_some() {
                self.libraries.communicators.clear();
            }
            _ = self.stream.wait();
        }
        outcome
    }
}

impl Gpu {
    /// How many cards the driver shows. It is an error if there is no driver or no card.
    pub fn cards() -> Result<usize> {
        Card::count()
    }

    /// A new one on the card with this number.
    pub fn open(card: usize, precision: Precision) -> Result<Self> {
        let card = Card::open(card)?;
        let _entered = card.enter()?;
        let session =
            Session { libraries: Libraries::default(), stream: Stream::new(card)?, arena: None, mailbox: None };
        Ok(Self(Arc::new(Shared { card, precision, kernels: Mutex::default(), session: session.into() })))
    }

    pub(crate) fn card(&self) -> &'static Card {
        self.0.card
    }

    pub(crate) fn precision(&self) -> Precision {
        self.0.precision
    }

    pub(crate) fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let _entered = self.card().enter()?;
        work(&mut self.0.session.lock())
    }

    /// The address of a tensor that is on this one's card, and whether it has a block to itself.
    pub(crate) fn find(&self, tensor: &Tensor) -> Option<(u64, bool)> {
        let (block, start) = tensor.device_memory::<Block>().filter(|found| std::ptr::eq(found.0.card, self.card()))?;
        Some((block.address + start as u64, block.size() == tensor.byte_len()))
    }

    /// Whether a tensor's elements are on this one's card.
    pub fn holds(&self, tensor: &Tensor) -> bool {
        self.find(tensor).is_some()
    }

    /// Starts a copy of a tensor, from wherever it is, to an address.
    pub(crate) fn copy(&self, tensor: &Tensor, target: u64, stream: &mut Stream) -> Result<()> {
        match self.find(tensor) {
            Some((source, _)) => stream.copy(source, target, tensor.byte_len()),
            None => tensor.fetch().and_then(|()| stream.upload(tensor.bytes(), target)),
        }
    }

    /// The same tensor with a copy of its elements on the card, if it has any that can go there. Runs go on meanwhile.
    pub fn mirror(&self, tensor: &Tensor) -> Result<Tensor> {
        let bytes = tensor.byte_len();
        if bytes == 0 || self.holds(tensor) {
            return Ok(tensor.clone());
        }
        tensor.fetch()?;
        let (_span, block) = (timeline::span("copy", || "to the GPU"), self.card().allocate(bytes)?);
        self.card().with_courier(|stream| stream.upload(tensor.bytes(), block.address))?;
        tensor.mirrored_in(block)
    }

    /// Takes part in a collective by NCCL, on an input with elements, or gives `None` if two members share a card.
    ///
    /// All members of the group, which always has the same name, must make the same call, and no two groups at once.
    pub fn exchange(
        &self,
        name: &str,
        group: &Group,
        pattern: Pattern,
        input: &Tensor,
        output: Shape,
    ) -> Result<Option<Tensor>> {
        self.with_session(|session| {
            let Some(communicator) = session.libraries.communicator(name, group, self.card())? else { return Ok(None) };
            let (input, block) = (self.mirror(input)?, self.card().allocate(output.count() * input.dtype().size())?);
            let source = self.find(&input).map_or(0, |(address, _)| address);
            // NCCL would wait for a member that has run out of memory.
            group.barrier(&ringstep_collective::Call::new(input.dtype(), &[]))?;
            let started =
                communicator.start(pattern, input.dtype(), input.count(), [source, block.address], &mut session.stream);
            session.finish(started).map(|()| Some(Tensor::on_device(input.dtype(), output, block)))
        })
    }

    /// Compiles and loads those that no executable holds yet.
    pub(crate) fn kernels(&self, sources: &[String]) -> Result<Vec<Arc<Kernel>>> {
        let mut known = self.0.kernels.lock();
        known.retain(|_, kernel| kernel.strong_count() > 0);
        let found = Vec::from_iter(sources.iter().map(|source| known.get(source).and_then(Weak::upgrade)));
        let missing = sources.iter().zip(&found).filter(|(_, kernel)| kernel.is_none()).map(|(source, _)| &source[..]);
        let mut images = compiler::images(&Vec::from_iter(missing), &self.card().architecture)?.into_iter();
        let _entered = self.card().enter()?;
        let load = |(source, kernel): (&String, Option<Arc<Kernel>>)| {
            let fresh =
                || Kernel::load(self.card(), &images.next().expect("each missing kernel was compiled")).map(Arc::new);
            kernel.map_or_else(fresh, Ok).inspect(|kernel| _ = known.insert(source.clone(), Arc::downgrade(kernel)))
        };
        sources.iter().zip(found).map(load).collect()
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
