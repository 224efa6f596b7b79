//! Programs whose nodes are placed on several tasks.
//!
//! The nodes of each other task become functions, and the program calls those there. It stays in charge of the order,
//! so no task needs to know the whole graph.

mod bundle;
mod outline;
mod placement;

use std::collections::BTreeMap;

use ringstep_tensor::{DeviceName, Result};
use rustc_hash::FxHashMap;

pub use self::bundle::{Bundle, functions_in};
pub use self::placement::Surroundings;
use self::placement::{Location, Placement};
use crate::{Attrs, FunctionRef, Instruction, Library, OpDef, Program, Site, Slot};

/// The attribute of a call that names the device of another task on which it runs.
pub const RUN_ON: &str = "_run_on";
/// With [`RUN_ON`]: how many results, from the first, must come back. Only other tasks need the rest.
pub const FETCHED_RESULTS: &str = "_fetched_results";

/// The program that has other tasks run their parts of `program`, or `None` if all of it runs here.
pub fn spread(program: &Program, library: &Library, surroundings: &Surroundings) -> Result<Option<Program>> {
    let placement = Placement::of(program, library, surroundings);
    if placement.is_local() || !program.differentiated.is_empty() {
        return Ok(None);
    }
    let parts = parts_of(program, &placement);
    let uses = uses_of(program, &placement, &parts);
    let mut spread = Program::new(program.input_dtypes());
    let mut slots = Vec::from_iter(0..program.dtypes().len());
    for part in &parts {
        if placement.locations[part[0]] != Location::Here {
            call_part(&mut spread, &mut slots, library, outline::Part::new(program, &placement, part, &uses))?;
            continue;
        }
        for &position in part {
            let original = &program.instructions()[position];
            let mut copy = original.clone();
            copy.inputs.iter_mut().chain(&mut copy.site.after).for_each(|slot| *slot = slots[*slot]);
            copy.site.is_apart = placement.is_apart[position];
            copy.site.may_wait |= copy.site.is_apart;
            let copy = spread.push(copy, &program.dtypes()[original.outputs.clone()])?;
            original.defines().zip(copy.defines()).for_each(|(from, to)| slots[from] = to);
        }
    }
    spread.set_outputs(program.outputs().iter().map(|&slot| slots[slot]).collect());
    Ok(Some(spread))
}

/// The positions of the instructions that run together, each part after those that it needs.
///
/// Within a stretch in which nothing waits, a part is all of one task's instructions that have the same *level*: the
/// most changes of task on a path that leads to them.
fn parts_of(program: &Program, placement: &Placement) -> Vec<Vec<usize>> {
    let mut starts = vec![false; program.instructions().len()];
    program.segments().iter().for_each(|segment| starts[segment.positions.start] = true);
    let mut tasks: FxHashMap<DeviceName, usize> = FxHashMap::default();
    let mut keys: Vec<Option<(usize, usize, usize)>> = vec![None; program.dtypes().len()];
    let (mut parts, mut stretch) = (BTreeMap::<_, Vec<usize>>::new(), 0);
    for (position, instruction) in program.instructions().iter().enumerate() {
        // A part is skipped if any input is dead, so behind a `Switch` each instruction is a part of its own.
        stretch += usize::from(starts[position] || instruction.site.may_wait || program.has_switch());
        let task = match &placement.locations[position] {
            Location::Here => 0,
            Location::On(device) => {
                *tasks.entry(DeviceName { kind: None, id: None, ..(**device).clone() }).or_insert(position + 1)
            }
            Location::Unknown => position + 1,
        };
        let needs = instruction.needs().filter_map(|slot| keys[slot]).filter(|need| need.0 == stretch);
        let level = needs.map(|(_, level, other)| level + usize::from(other != task)).fold(task.min(1), usize::max);
        keys[instruction.defines()].fill(Some((stretch, level, task)));
        parts.entry((stretch, level, task)).or_default().push(position);
        stretch += usize::from(instruction.site.may_wait);
    }
    parts.into_values().collect()
}

/// Who reads a slot, apart from the part that defines it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Caller,
    OtherTasks,
    Nobody,
}

fn uses_of(program: &Program, placement: &Placement, parts: &[Vec<usize>]) -> Vec<Use> {
    let (mut uses, mut owners) = (vec![Use::Nobody; program.dtypes().len()], vec![usize::MAX; program.dtypes().len()]);
    for (index, position) in parts.iter().enumerate().flat_map(|(index, part)| part.iter().map(move |&at| (index, at)))
    {
        let (instruction, location) = (&program.instructions()[position], &placement.locations[position]);
        let reader = if let Location::On(_) = location { Use::OtherTasks } else { Use::Caller };
        for &slot in &instruction.inputs {
            if owners[slot] != index && placement.reference_at(slot, location).is_none() {
                uses[slot] = uses[slot].min(reader);
            }
        }
        owners[instruction.defines()].fill(index);
    }
    program.outputs().iter().for_each(|&slot| uses[slot] = Use::Caller);
    uses
}

fn call_part(spread: &mut Program, slots: &mut [Slot], library: &Library, part: outline::Part) -> Result<()> {
    let mut attrs = Attrs::default()
        .with("f", FunctionRef::named(part.add_to(library)?))
        .with("Tout", part.program.dtypes_of(&part.results));
    if let Location::On(device) = part.location() {
        attrs.set(RUN_ON, &*device.to_string());
        attrs.set(FETCHED_RESULTS, part.fetched as i64);
    }
    let renumbered = |old: &[Slot]| Vec::from_iter(old.iter().map(|&slot| slots[slot]));
    let (inputs, after) = (renumbered(&part.arguments), renumbered(&part.after).into());
    let site = Site { after, may_wait: true, is_apart: true, ..Site::named("a call of another task") };
    let call = spread.push_op(site, OpDef::find("StatefulPartitionedCall").expect("it is declared"), attrs, &inputs)?;
    part.instructions().flat_map(Instruction::defines).for_each(|slot| slots[slot] = call.done());
    part.results.iter().zip(call.outputs.clone()).for_each(|(&from, to)| slots[from] = to);
    Ok(())
}
