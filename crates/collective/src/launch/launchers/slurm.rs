//! The tasks of a step that `srun` starts.

use std::fs::File;

use ringstep_tensor::{Result, error};

use super::{Ticket, Variables, Venue};

/// Steps from this number on are Slurm's own: a batch script, or the shell of `salloc`.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

pub fn ticket(variables: Variables) -> Result<Option<Ticket>> {
    // A batch script has SLURM_NTASKS and SLURM_PROCID too, though it runs alone.
    if !variables.has("SLURM_STEP_NUM_TASKS") || variables.number::<u32>("SLURM_STEP_ID")? >= FIRST_SPECIAL_STEP {
        return Ok(None);
    }
    // In the shell of `srun --pty`, nobody types the command for the other tasks.
    if variables.has("SLURM_PTY_PORT") && File::open("/dev/tty").is_ok() {
        return Ok(None);
    }
    let identity = variables.identity(&["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"]);
    let nodes = variables.text("SLURM_STEP_NODELIST")?;
    let first = first_node(&nodes).ok_or_else(|| error!(InvalidArgument, "{nodes:?} is not a list of nodes"))?;
    // A node's name need not be its address, and rank 0 need not be on the first. So it posts its addresses too.
    let venue = Venue::posted(Some(first));
    Ticket::at(variables.number("SLURM_PROCID")?, variables.number("SLURM_STEP_NUM_TASKS")?, identity, venue).map(Some)
}

/// `rack07-3` of `rack[07-12,15]-[3,5],login`.
fn first_node(mut list: &str) -> Option<String> {
    let mut name = String::new();
    loop {
        let (plain, rest) = list.split_at(list.find(['[', ',']).unwrap_or(list.len()));
        name += plain;
        let Some(ranges) = rest.strip_prefix('[') else { return (!name.is_empty()).then_some(name) };
        let (ranges, rest) = ranges.split_once(']')?;
        name += ranges.split([',', '-']).next()?;
        list = rest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_node_of_a_list() {
        for (list, first) in [
            ("cn1", Some("cn1")),
            ("gpu-a,gpu-b", Some("gpu-a")),
            ("nid[000012-000015,000020],x[1-2]", Some("nid000012")),
            ("rack[07,12-15]-[3-5].ib,login", Some("rack07-3.ib")),
            ("n[1-", None),
            (",", None),
        ] {
            assert_eq!(super::first_node(list).as_deref(), first);
        }
    }
}
