//! Where each stateful random op is in its Philox stream.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use ringstep_ir::Type;
use ringstep_ir::eval::philox;
use ringstep_tensor::{DType, Result, Tensor, ensure};

use crate::Variable;

/// The annotation that names the function which a random op stands in.
pub(crate) const FUNCTION_OF_STREAM: &str = "_function_of_stream";

/// One hidden variable for each stateful random op that has run. Like the state of a `tf.random.Generator`, it
/// holds three int64s: the counter's low and high halves, and the key.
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
    /// The op's own seeds, once it has run.
    seeds: Option<[i64; 2]>,
}

impl RandomStreams {
    /// Starts every stream afresh. Ops without seeds of their own follow this one from now on.
    pub fn reseed(&self, seed: u64) {
        let mut state = self.0.lock();
        state.seed = Some(seed);
        // Plans hold the variables of the ops that have run, so those stay.
        state.streams.retain(|name, Stream { handle, seeds }| {
            let restart = |(seeds, variable): (_, &Variable)| variable.replace(Some(start(name, seeds, seed)));
            seeds.zip(handle.object()).map(restart).is_some()
        });
    }

    /// Each stream's state, by a name that is the same in every process that loads the model.
    pub fn snapshot(&self) -> Result<Vec<(String, Tensor)>> {
        let read = |(name, stream): (&String, &Stream)| Ok((name.clone(), Variable::of(&stream.handle)?.read()?));
        self.0.lock().streams.iter().map(read).collect()
    }

    /// Puts one stream back to a state from [`snapshot`](Self::snapshot), whether or not its op has run yet.
    pub fn restore(&self, name: &str, value: Tensor) -> Result<()> {
        let ty = Type::of(&value);
        ensure!(ty == Type::new(DType::I64, [3]), "the random stream {name} holds int64[3], not {ty}");
        let mut state = self.0.lock();
        let fresh = || Stream { handle: Variable::handle_to(name, value.clone()), seeds: None };
        Variable::of(&state.streams.entry(name.into()).or_insert_with(fresh).handle)?.replace(Some(value));
        Ok(())
    }

    /// The handle of the stream with this name, for an op with these seeds.
    pub(crate) fn handle(&self, name: &str, seeds: [i64; 2]) -> Tensor {
        let mut state = self.0.lock();
        let seed = *state.seed.get_or_insert_with(|| RandomState::new().hash_one(()));
        let fresh = || Stream { handle: Variable::handle_to(name, start(name, seeds, seed)), seeds: None };
        let stream = state.streams.entry(name.into()).or_insert_with(fresh);
        stream.seeds = Some(seeds);
        stream.handle.clone()
    }
}

/// The first state of a stream. Seeds of zero mean none, and then the name is scrambled under the common seed.
fn start(name: &str, seeds: [i64; 2], common: u64) -> Tensor {
    let mut words: [u32; 4] = bytemuck::cast(seeds);
    for letter in name.bytes().filter(|_| seeds == [0, 0]) {
        let counter = words.map(|word| word ^ u32::from(letter));
        philox::fill(&bytemuck::cast::<_, [u32; 2]>(common), &counter, 0, &mut words);
    }
    let [key, high]: [i64; 2] = bytemuck::cast(words);
    Tensor::vector(&[0, high, key])
}
