//! What each launcher tells its processes.

mod hydra;
mod slurm;
mod tf_config;

use std::str::FromStr;

use ringstep_tensor::{Context, Result, ensure, error};

use super::Ticket;
use super::job::{RANK_VARIABLE, SECRET_VARIABLE, SIZE_VARIABLE};
use super::venue::{ADDRESS_VARIABLE, Venue};

#[derive(Clone, Copy)]
pub struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable counts as unset.
    fn get(self, name: &str) -> Option<String> {
        self.0(name).filter(|text| !text.trim().is_empty())
    }

    fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    fn text(self, name: &str) -> Result<String> {
        self.get(name).ok_or_else(|| error!(InvalidArgument, "{name} is not set"))
    }

    fn number<T: FromStr>(self, name: &str) -> Result<T> {
        let text = self.text(name)?;
        text.trim().parse().map_err(|_| error!(InvalidArgument, "{name} is {text:?}, not a whole number in range"))
    }

    /// Those of `names` that are set, as one text.
    fn identity(self, names: &[&str]) -> String {
        format!("{:?}", Vec::from_iter(names.iter().map(|name| self.get(name))))
    }
}

type Reader = fn(Variables) -> Result<Option<Ticket>>;

/// Launchers start each other, and pass on their variables. So the one that is usually innermost comes first.
const LAUNCHERS: [(&str, Reader); 7] = [
    ("`ringstep launch`", own),
    ("RINGSTEP_SIZE", by_hand),
    ("torchrun", torchrun),
    ("TF_CONFIG", tf_config::ticket),
    ("Open MPI", open_mpi),
    ("Hydra's mpiexec", hydra::ticket),
    ("Slurm", slurm::ticket),
];

pub fn recognize(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Option<Ticket>> {
    let variables = Variables(lookup);
    for (name, read) in LAUNCHERS {
        let Some(mut ticket) = read(variables).context(|| format!("cannot join the job of {name}"))? else { continue };
        if let (Some(address), Venue::Network(_)) = (variables.get(ADDRESS_VARIABLE), &ticket.venue) {
            ticket.venue = Venue::at(&address).context(|| ADDRESS_VARIABLE)?;
        }
        return Ok(Some(ticket));
    }
    Ok(None)
}

fn own(variables: Variables) -> Result<Option<Ticket>> {
    if !variables.has(RANK_VARIABLE) {
        return Ok(None);
    }
    let (rank, size) = (variables.number(RANK_VARIABLE)?, variables.number(SIZE_VARIABLE)?);
    Ticket::at(rank, size, String::new(), Venue::ThisHost)?.with_secret(&variables.text(SECRET_VARIABLE)?).map(Some)
}

fn by_hand(variables: Variables) -> Result<Option<Ticket>> {
    if !variables.has("RINGSTEP_SIZE") && !variables.has("RINGSTEP_RANK") {
        return Ok(None);
    }
    match variables.number("RINGSTEP_SIZE")? {
        1 => Ticket::at(0, 1, String::new(), Venue::ThisHost).map(Some),
        size => Ticket::new(variables.number("RINGSTEP_RANK")?, size, &variables.text(ADDRESS_VARIABLE)?).map(Some),
    }
}

/// Kubeflow's PyTorchJob sets the same variables, with or without torchrun.
fn torchrun(variables: Variables) -> Result<Option<Ticket>> {
    const MARK: &str = "TORCHELASTIC_RUN_ID";
    if !["RANK", "WORLD_SIZE", "MASTER_ADDR"].into_iter().all(|name| variables.has(name)) {
        return Ok(None);
    }
    // That port is torchrun's own, but no other job on its host has it.
    let (host, port) = (variables.text("MASTER_ADDR")?, variables.number::<u16>("MASTER_PORT")?);
    // Of several hosts, the first may call itself localhost.
    let is_one_host = variables.get("LOCAL_WORLD_SIZE").is_none_or(|local| Some(local) == variables.get("WORLD_SIZE"));
    let venue = Venue::on(host.trim_matches(['[', ']']), None, is_one_host);
    let ticket =
        Ticket::at(variables.number("RANK")?, variables.number("WORLD_SIZE")?, format!("torch {port}"), venue)?;
    Ok(Some(Ticket { launcher_mark: variables.has(MARK).then_some(MARK), ..ticket }))
}

fn open_mpi(variables: Variables) -> Result<Option<Ticket>> {
    const RANK: &str = "OMPI_COMM_WORLD_RANK";
    if !variables.has(RANK) {
        return Ok(None);
    }
    ensure!(variables.has("PMIX_NAMESPACE"), "PMIX_NAMESPACE is not set, so it is older than version 2");
    // Before version 5 a namespace has only 16 bits of its own, so the address of `mpirun` goes with it.
    let identity = variables.identity(&["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"]);
    let (rank, size) = (variables.number(RANK)?, variables.number("OMPI_COMM_WORLD_SIZE")?);
    Ok(Some(Ticket { launcher_mark: Some(RANK), ..Ticket::at(rank, size, identity, Venue::posted(None))? }))
}
