//! The tasks of a cluster that `TF_CONFIG` describes. The chief is rank 0, and the workers follow.

use std::collections::BTreeMap;

use ringstep_tensor::{Result, bail, ensure, error};
use serde::Deserialize;

use super::{Ticket, Variables, Venue};

/// The types of task that compute, in the order of their ranks. `master` is the chief's older name.
const MEMBERS: [&str; 3] = ["chief", "master", "worker"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(default)]
    cluster: BTreeMap<String, Vec<String>>,
    task: Option<Task>,
    sparse_cluster: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Task {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    index: usize,
}

pub fn ticket(variables: Variables) -> Result<Option<Ticket>> {
    let Some(text) = variables.get("TF_CONFIG") else { return Ok(None) };
    let Config { cluster, task, sparse_cluster } =
        serde_json::from_str(&text).map_err(|cause| error!(InvalidArgument, "it is not a cluster in JSON: {cause}"))?;
    ensure!(sparse_cluster.is_none(), "a sparse cluster does not give the job's size; turn off enableDynamicWorker");
    if cluster.is_empty() {
        return Ok(None);
    }
    let Some(Task { kind, index }) = task else { bail!(InvalidArgument, "it has a cluster, but no task") };
    match kind.as_str() {
        "ps" => bail!(FailedPrecondition, "this task is a ps, but the workers hold all weights; remove the ps tasks"),
        "evaluator" => bail!(
            FailedPrecondition,
            "this task is an evaluator, which takes no part; remove it and train with --validation, or unset TF_CONFIG \
             to run alone"
        ),
        _ => ensure!(MEMBERS.contains(&kind.as_str()), "the task's type is {kind:?}, not chief, master or worker"),
    }
    let of_kind = |kind: &str| cluster.get(kind).map_or(&[][..], Vec::as_slice);
    ensure!(index < of_kind(&kind).len(), "the cluster has no {kind} {index}");
    let rank = index + MEMBERS.into_iter().take_while(|&other| other != kind).flat_map(of_kind).count();
    let addresses = Vec::from_iter(MEMBERS.into_iter().flat_map(of_kind));
    let venue = Venue::at(addresses[0])?.with_own(addresses[rank])?;
    Ticket::at(rank, addresses.len(), format!("{addresses:?}"), venue).map(Some)
}
