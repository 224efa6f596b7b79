//! Collectives over several hosts, in two tiers.
//!
//! The members on one host form an *island*, and share a board. Its first member is its *leader*, and only leaders have
//! links. So a tensor is reduced within each island, crosses the network once for the whole island, and is handed out.

use std::sync::Arc;

use ringstep_tensor::Result;

use crate::fold::Reducer;
use crate::host::Place;
use crate::linked::Links;
use crate::roster::Roster;
use crate::route::Route;
use crate::schedule::Ring;
use crate::wait::Attempt;

/// The most that a collective without a plan of its own gathers at a time.
const WINDOW_BYTES: usize = 16 << 20;

/// Which members share a board. Islands are in the order of their leaders.
pub struct Islands {
    pub members: Vec<Vec<usize>>,
    pub of_member: Vec<usize>,
    /// How many members the islands before each have, and then all of them.
    starts: Vec<usize>,
}

impl Islands {
    /// Islands must be numbered in the order in which they first appear.
    pub fn new(of_member: Vec<usize>) -> Self {
        let mut members = vec![Vec::new(); of_member.iter().max().map_or(0, |last| last + 1)];
        of_member.iter().enumerate().for_each(|(member, &island)| members[island].push(member));
        let mut starts = vec![0];
        members.iter().for_each(|island| starts.push(starts[starts.len() - 1] + island.len()));
        Self { members, of_member, starts }
    }

    pub fn leaders(&self) -> Vec<usize> {
        self.members.iter().map(|members| members[0]).collect()
    }

    /// A member's place at its island's board.
    pub fn seat_of(&self, member: usize) -> usize {
        self.members[self.of_member[member]].partition_point(|&other| other < member)
    }
}

/// Some of a group's members, and one's way to reach the others among them.
pub struct Tier<T> {
    reach: T,
    roster: Roster,
    rank: usize,
    ring: Ring,
}

impl<T> Tier<T> {
    pub fn new(reach: T, roster: Roster, rank: usize) -> Self {
        Self { reach, rank, ring: Ring::new(&roster.tasks, &[0]), roster }
    }

    /// Runs one stage of a collective. It cannot be withdrawn, as the other tier may have begun.
    fn stage(&mut self, whole: &Attempt, run: impl FnOnce(&mut T, &Ring, &mut Attempt) -> Result<()>) -> Result<()> {
        run(&mut self.reach, &self.ring, &mut whole.among(&self.roster, self.rank))
    }
}

/// One member's tiers.
pub struct Tiers {
    pub islands: Arc<Islands>,
    /// Unless it is alone on its island.
    pub inside: Option<Tier<Place>>,
    /// If it is a leader.
    pub between: Option<Tier<Links>>,
}

impl Tiers {
    pub fn all_reduce(&mut self, data: &mut [u8], reducer: &Reducer, attempt: &Attempt) -> Result<()> {
        if let Some(tier) = &mut self.inside {
            tier.stage(attempt, |place, ring, attempt| place.all_reduce(data, &reducer.on(ring, false), attempt))?;
        }
        if let Some(tier) = &mut self.between {
            tier.stage(attempt, |links, ring, attempt| links.all_reduce(data, &reducer.on(ring, true), attempt))?;
        }
        self.hand_out(data, 0, attempt)
    }

    pub fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        reducer: &Reducer,
        attempt: &Attempt,
    ) -> Result<()> {
        let mut whole = input.to_vec();
        self.all_reduce(&mut whole, reducer, attempt)?;
        output.copy_from_slice(&whole[attempt.rank * output.len()..][..output.len()]);
        Ok(())
    }

    /// A member that sends nothing may have no input, and one that gets nothing no output.
    pub fn route(
        &mut self,
        route: Route,
        block: usize,
        input: &[u8],
        output: &mut [u8],
        attempt: &Attempt,
    ) -> Result<()> {
        match route {
            Route::Gather => self.gather(input, output, attempt),
            Route::Broadcast { root } if root == attempt.rank => self.broadcast(&mut input.to_vec(), root, attempt),
            Route::Broadcast { root } => self.broadcast(output, root, attempt),
            Route::AllToAll | Route::Permute { .. } => self.pick(route, block, input, output, attempt),
        }
    }

    fn gather(&mut self, input: &[u8], output: &mut [u8], attempt: &Attempt) -> Result<()> {
        let (Islands { members, of_member, starts }, block) = (&*self.islands.clone(), input.len());
        let start_of = |island: usize| starts[island] * block;
        let island = of_member[attempt.rank];
        let ours = &mut output[start_of(island)..start_of(island + 1)];
        match &mut self.inside {
            Some(tier) => {
                tier.stage(attempt, |place, _, attempt| place.route(Route::Gather, block, input, ours, attempt))?
            }
            None => ours.copy_from_slice(input),
        }
        self.spread(output, &start_of, attempt)?;
        if block > 0 && !of_member.is_sorted() {
            let by_island = output.to_vec();
            for (&member, bytes) in members.iter().flatten().zip(by_island.chunks(block)) {
                output[member * block..][..block].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn broadcast(&mut self, data: &mut [u8], root: usize, attempt: &Attempt) -> Result<()> {
        let (source, seat, len) = (self.islands.of_member[root], self.islands.seat_of(root), data.len());
        // The other islands only check that their members agree.
        let needs_leader = source == self.islands.of_member[attempt.rank] && seat > 0;
        self.hand_out(&mut data[..if needs_leader { len } else { 0 }], seat * usize::from(needs_leader), attempt)?;
        self.spread(data, &|island| if island <= source { 0 } else { len }, attempt)
    }

    /// Gathers all inputs, a window at a time, and keeps what is meant for this member.
    fn pick(&mut self, route: Route, block: usize, input: &[u8], output: &mut [u8], attempt: &Attempt) -> Result<()> {
        let size = self.islands.of_member.len();
        let width = WINDOW_BYTES.div_ceil(size);
        let wanted =
            Vec::from_iter((0..size).filter_map(|from| Some((from, route.carries(from, attempt.rank, block)?))));
        let mut gathered = vec![0; size * width.min(input.len())];
        for start in (0..input.len().max(1)).step_by(width) {
            let len = width.min(input.len() - start);
            self.gather(&input[start..start + len], &mut gathered[..size * len], attempt)?;
            for (from, (source, target)) in &wanted {
                let overlap = source.start.max(start)..source.end.min(start + len);
                if !overlap.is_empty() {
                    let bytes = &gathered[from * len + overlap.start - start..][..overlap.len()];
                    output[target.start + overlap.start - source.start..][..bytes.len()].copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }

    /// Gives every member all of `data`, of which each leader has the part from its island's start to the next one's.
    fn spread(&mut self, data: &mut [u8], start_of: &dyn Fn(usize) -> usize, attempt: &Attempt) -> Result<()> {
        if let Some(tier) = &mut self.between {
            tier.stage(attempt, |links, _, attempt| links.spread(data, start_of, attempt))?;
        }
        self.hand_out(data, 0, attempt)
    }

    /// Gives the whole island what the member at the seat `root` has.
    fn hand_out(&mut self, data: &mut [u8], root: usize, attempt: &Attempt) -> Result<()> {
        let (Some(tier), block) = (&mut self.inside, data.len()) else { return Ok(()) };
        let (input, output) = data.split_at_mut(if tier.rank == root { block } else { 0 });
        tier.stage(attempt, |place, _, attempt| place.route(Route::Broadcast { root }, block, input, output, attempt))
    }
}
