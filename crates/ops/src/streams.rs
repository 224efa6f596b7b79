//! Where each stateful random op is in its Philox stream.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use ringstep_ir::Type;
use ringstep_ir::eval::philox;
use ringstep_tensor::{DType, Result, Tensor, ensure};

use crate::Variable;

/// The annotation that names the function which a random op stands in.
pub(crate) const FUNCTION_OF_STREAM: &str = "_function_of_stream";

/// The hidden variables of the stateful random ops that have run.
#[derive(Default)]
pub struct RandomStreams(Mutex<State>);

#[derive(Default)]
struct State {
    /// What ops without seeds of their own derive theirs from. It is drawn at random unless it is set.
    seed: Option<u64>,
    streams: BTreeMap<String, Stream>,
}

struct Stream {
    handle: Tensor,
    /// `None` if it was restored and its op has not run yet.
    start: Option<Start>,
}

/// What a hidden variable holds at first.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    /// As for a `tf.random.Generator`, three int64s: a counter's low and high halves, and a key. Zeros mean no seeds.
    Seeds([i64; 2]),
    /// So many weights that a sampler learns.
    Ones(usize),
}

impl Start {
    fn value(self, name: &str, common_seed: u64) -> Result<Tensor> {
        let seeds = match self {
            Self::Seeds(seeds) => seeds,
            Self::Ones(len) => {
                let mut ones = Tensor::zeros(DType::U64, [len])?;
                ones.values_mut()?.fill(1u64);
                return Ok(ones);
            }
        };
        let mut words: [u32; 4] = bytemuck::cast(seeds);
        for letter in name.bytes().filter(|_| seeds == [0, 0]) {
            let key: [u32; 2] = bytemuck::cast(common_seed);
            [words] = philox::blocks(&key, &words.map(|word| word ^ u32::from(letter)), [0]);
        }
        let [key, high]: [i64; 2] = bytemuck::cast(words);
        Ok(Tensor::vector(&[0, high, key]))
    }

    fn check(self, name: &str, held: Option<Type>) -> Result<()> {
        let ty = if let Self::Ones(len) = self { Type::new(DType::U64, [len]) } else { Type::new(DType::I64, [3]) };
        ensure!(held == Some(ty.clone()), "the stored state of the random op {name} is not {ty}");
        Ok(())
    }
}

impl RandomStreams {
    /// Starts every stream afresh. Ops without seeds of their own follow this one from now on.
    pub fn reseed(&self, seed: u64) {
        let mut state = self.0.lock();
        state.seed = Some(seed);
        // Plans hold the variables of the ops that have run, so those stay.
        state.streams.retain(|name, Stream { handle, start }| {
            let restart =
                |start: Start| Some(handle.object::<Variable>()?.replace(Some(start.value(name, seed).ok()?)));
            start.and_then(restart).is_some()
        });
    }

    /// Each stream's state, by a name that is the same in every process that loads the model.
    pub fn snapshot(&self) -> Result<Vec<(String, Tensor)>> {
        let read = |(name, stream): (&String, &Stream)| Ok((name.clone(), Variable::of(&stream.handle)?.read()?));
        self.0.lock().streams.iter().map(read).collect()
    }

    /// Puts one stream back to a state from [`snapshot`](Self::snapshot), whether or not its op has run yet.
    pub fn restore(&self, name: &str, value: Tensor) -> Result<()> {
        let mut state = self.0.lock();
        let fresh = || Stream { handle: Variable::handle_to(name, value.clone()), start: None };
        let stream = state.streams.entry(name.into()).or_insert_with(fresh);
        stream.start.map_or(Ok(()), |start| start.check(name, Some(Type::of(&value))))?;
        Variable::of(&stream.handle)?.replace(Some(value));
        Ok(())
    }

    /// The handle of the hidden variable with this name.
    pub(crate) fn handle(&self, name: &str, start: Start) -> Result<Tensor> {
        let mut state = self.0.lock();
        let seed = *state.seed.get_or_insert_with(|| RandomState::new().hash_one(()));
        let stream = match state.streams.entry(name.into()) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Stream { handle: Variable::handle_to(name, start.value(name, seed)?), start: None })
            }
        };
        start.check(name, Variable::of(&stream.handle)?.ty())?;
        stream.start = Some(start);
        Ok(stream.handle.clone())
    }
}
