//! The time of a training step in a job over TCP, beside PyTorch's DistributedDataParallel on Gloo.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use xshell::cmd;

use super::measure::{alternate, geometric_mean, loopback_only};
use super::report::table;
use super::workload::{Mode, WORKLOADS, Workload};
use crate::project::Project;
use crate::python::Environment;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[arg(value_name = "WORKLOAD", value_parser = WORKLOADS, default_values = WORKLOADS)]
    workloads: Vec<String>,
    /// How many processes share each batch
    #[arg(long, default_value = "2")]
    processes: NonZeroUsize,
    /// How many turns each contestant gets
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
}

const CONTESTANTS: [&str; 2] = ["ringstep, TCP", "PyTorch DDP, Gloo"];

pub fn run(project: &Project, options: &Options) -> Result<()> {
    let (program, python) = (project.program(), Environment::Torch.python(project)?);
    let count = options.processes.to_string();
    let mut columns = vec![["ms a step", CONTESTANTS[0], CONTESTANTS[1], "Ratio"].map(String::from).to_vec()];
    let mut ratios = Vec::new();
    for name in &options.workloads {
        let workload = Workload::export(project, name)?;
        let times = alternate(&CONTESTANTS, options.rounds, |&contestant| {
            let command = if contestant == CONTESTANTS[0] {
                let launch = cmd!(project.shell, "{program} launch -n {count} --");
                workload.train(launch.env("RINGSTEP_TRANSPORT", "tcp"), Mode::Label, "trained")
            } else {
                let torchrun = loopback_only(&project.shell).arg(&python).args(["-m", "torch.distributed.run"]);
                let torchrun = torchrun.args(["--nproc-per-node", &count, "--master-addr", "127.0.0.1"]);
                workload.with_schedule(torchrun.args(["-m", "bench.time_torch", name]).env("GLOO_SOCKET_IFNAME", "lo"))
            };
            workload.best_step(contestant, command)
        });
        let times = times.into_iter().collect::<Result<Vec<_>>>()?;
        let (ours, theirs) = (times[0], times[1]);
        ratios.push(theirs / ours);
        columns.push(vec![
            name.clone(),
            format!("{ours:.2}"),
            format!("{theirs:.2}"),
            format!("{:.2}x", theirs / ours),
        ]);
    }
    let mean = geometric_mean(ratios.iter().copied());
    println!("{}\n\nThe geometric mean of the ratios is {mean:.2}x.", table(&columns));
    Ok(())
}
