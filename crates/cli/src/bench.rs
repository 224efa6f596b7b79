//! `ringstep bench`: how fast this machine runs collectives.

use std::num::NonZeroUsize;
use std::thread;
use std::time::Instant;

use bytemuck::cast_slice_mut;
use clap::{Args, Subcommand};
use indicatif::BinaryBytes;
use ringstep::{Code, DType, Error, Result};
use ringstep_collective::launch::{Job, Ticket};
use ringstep_collective::{Call, Finish, Group, Merge, Reduction, Transport};
use ringstep_threads::usable_cores;

use crate::console;

const SAMPLES: usize = 21;

/// Measure this machine
#[derive(Args)]
pub struct Bench {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Subcommand)]
enum Subject {
    AllReduce(AllReduce),
}

/// Time an in-place float32 sum over all replicas of all processes, and check its result
#[derive(Args)]
struct AllReduce {
    /// The size of the tensor, a multiple of 4; may be repeated
    #[arg(long, value_name = "N", value_parser = parse_bytes, default_values_t = [8, 4 << 10, 256 << 10, 4 << 20, 64 << 20])]
    bytes: Vec<usize>,
    /// Replicas in each process [default: 1 in a launched job, else one for each usable core, and at least 2]
    #[arg(long, value_name = "N")]
    replicas: Option<NonZeroUsize>,
    /// Shared memory within each host, or TCP between all replicas
    #[arg(long, value_name = "auto|tcp", default_value = "auto")]
    transport: Transport,
    /// Print a line of JSON for each size
    #[arg(long)]
    json: bool,
}

fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|bytes| bytes % size_of::<f32>() == 0).ok_or("not a whole multiple of 4")
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let Subject::AllReduce(options) = self.subject;
        on_threads(options.members()?, |member| options.measure(&member).inspect_err(|error| member.abort(error)))?;
        Ok(())
    }
}

impl AllReduce {
    fn members(&self) -> Result<Vec<Group>> {
        if let Some(ticket) = Ticket::of_this_process()? {
            return ticket.join(self.transport, self.replicas.map_or(1, usize::from));
        }
        let replicas = self.replicas.map_or(usable_cores().max(2), usize::from);
        // TCP runs only between tasks, so there each replica is one.
        let (tasks, members) = if self.transport == Transport::Tcp { (replicas, 1) } else { (1, replicas) };
        let joined = on_threads(Job::new(tasks)?.tickets(), |ticket| ticket.join(self.transport, members))?;
        Ok(joined.into_iter().flatten().collect())
    }

    fn measure(&self, member: &Group) -> Result<()> {
        for &bytes in &self.bytes {
            let microseconds = 1e6 * median_seconds(member, bytes / size_of::<f32>())?;
            match (member.rank(), self.json) {
                (0, true) => console::json(&serde_json::json!({ "bytes": bytes, "microseconds": microseconds }))?,
                (0, false) => {
                    let (size, rate) = (BinaryBytes(bytes as u64).to_string(), bytes as f64 / microseconds / 1e3);
                    console::result(format_args!("{size:>11} {microseconds:>12.2} µs {rate:>8.2} GB/s"))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn on_threads<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let started = items.into_iter().map(|item| thread::Builder::new().spawn_scoped(scope, || work(item)));
        let threads = started.collect::<std::io::Result<Vec<_>>>()?;
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The time of one all-reduce of `len` floats, on the slowest member.
fn median_seconds(member: &Group, len: usize) -> Result<f64> {
    const ALIGNMENT: usize = 64;
    let (mut storage, room) = (Vec::<f32>::new(), len + ALIGNMENT / size_of::<f32>());
    storage
        .try_reserve_exact(room)
        .map_err(|_| Error::new(Code::ResourceExhausted, format!("no memory for {len} floats")))?;
    storage.resize(room, 0.0);
    let start = storage.as_ptr().align_offset(ALIGNMENT);
    let data = &mut storage[start..start + len];

    let shape = [len];
    let call = Call::new(DType::F32, &shape);
    let pattern = |index: usize| (index % 97 + 1) as f32;
    let fill = |data: &mut [f32], factor: f32| (0..len).for_each(|index| data[index] = factor * pattern(index));
    // Enough for the clock to resolve.
    let repeats = match len {
        ..2000 => 200,
        2000..100_000 => 10,
        _ => 1,
    };
    let mut samples = [0.0; SAMPLES];
    for sample in &mut samples {
        // Opposite signs keep repeated sums finite.
        fill(data, if member.rank().is_multiple_of(2) { 1.0 } else { -1.0 });
        member.barrier(&call)?;
        let start = Instant::now();
        for _ in 0..repeats {
            member.all_reduce(cast_slice_mut(data), &call, &Reduction::SUM)?;
        }
        *sample = start.elapsed().as_secs_f64() / f64::from(repeats);
        let slowest = Reduction::new(Merge::Max, Finish::Id);
        member.all_reduce(bytemuck::bytes_of_mut(sample), &Call::new(DType::F64, &[]), &slowest)?;
    }

    // Small whole numbers, whose sum is exact in any order.
    let weight = |rank: usize| (rank % 61 + 1) as f32;
    fill(data, weight(member.rank()));
    member.all_reduce(cast_slice_mut(data), &call, &Reduction::SUM)?;
    let total: f32 = (0..member.size()).map(weight).sum();
    if let Some(index) = (0..len).find(|&index| data[index] != total * pattern(index)) {
        return Err(Error::new(Code::Internal, format!("the sum of {len} floats is wrong at index {index}")));
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[SAMPLES / 2])
}
