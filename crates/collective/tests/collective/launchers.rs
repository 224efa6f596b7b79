//! What a process makes of its launcher's variables, and jobs that are joined by address.

use std::net::{Ipv4Addr, TcpListener};

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_collective::launch::Ticket;
use ringstep_collective::{Call, Transport};
use ringstep_tensor::{Code, DType, Result};

use crate::on_each;

/// The rank and size that `NAME=value` words give.
fn place(environment: &str) -> Result<Option<(usize, usize)>> {
    let pairs = Vec::from_iter(environment.split(' ').filter_map(|word| word.split_once('=')));
    let lookup = |name: &str| pairs.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    Ok(Ticket::from_variables(&lookup)?.map(|ticket| (ticket.rank(), ticket.size())))
}

const BATCH: &str = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4";
const STEP: &str = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 SLURM_STEP_NODELIST=cn[01-04]";
const TORCH: &str = "RANK=5 WORLD_SIZE=8 MASTER_ADDR=cn01 MASTER_PORT=29500";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=9";

fn tf_config(kind: &str, index: usize) -> String {
    let cluster = r#"{"worker":["w0:2222","[::1]:2222"],"ps":["p:2222"],"chief":["c:2222"],"evaluator":["e:2222"]}"#;
    format!(r#"TF_CONFIG={{"cluster":{cluster},"task":{{"type":"{kind}","index":{index}}},"environment":"cloud"}}"#)
}

#[test]
fn the_innermost_launcher_gives_the_place() {
    for (environment, expected) in [
        (String::new(), None),
        (BATCH.to_owned(), None),
        (format!("{BATCH} {STEP} SLURM_STEP_ID=4294967290"), None),
        ("RANK=1 WORLD_SIZE=2 TF_CONFIG={}".to_owned(), None),
        (format!("{BATCH} {STEP} PMI_RANK=0 PMI_SIZE=4 TF_CONFIG="), Some((3, 4))),
        (format!("{BATCH} {STEP} {TORCH}"), Some((5, 8))),
        (format!("{BATCH} {STEP} {OPEN_MPI}"), Some((1, 2))),
        (format!("{BATCH} {STEP} RINGSTEP_SIZE=1"), Some((0, 1))),
        ("RINGSTEP_RANK=2 RINGSTEP_SIZE=3 RINGSTEP_ADDRESS=a:1".to_owned(), Some((2, 3))),
        ("MPI_LOCALNRANKS=1 PMI_RANK=1 PMI_SIZE=2 RINGSTEP_ADDRESS=a:1".to_owned(), Some((1, 2))),
        (tf_config("chief", 0), Some((0, 3))),
        (tf_config("worker", 1), Some((2, 3))),
    ] {
        assert_eq!(place(&environment), Ok(expected), "{environment}");
    }
}

#[test]
fn a_place_that_makes_no_sense_is_explained() {
    for (environment, part) in [
        (tf_config("ps", 0), "remove the ps tasks"),
        (tf_config("evaluator", 0), "--validation"),
        (tf_config("worker", 2), "no worker 2"),
        (tf_config("gardener", 0), "gardener"),
        ("TF_CONFIG={'cluster':{}}".to_owned(), "not a cluster in JSON"),
        (r#"TF_CONFIG={"sparseCluster":{}}"#.to_owned(), "enableDynamicWorker"),
        (format!("{TORCH} RANK=8"), "has no rank 8"),
        (format!("{TORCH} MASTER_PORT=http"), "MASTER_PORT"),
        (format!("{TORCH} WORLD_SIZE=99999999"), "1 to 16384 processes"),
        ("RINGSTEP_RANK=0 RINGSTEP_SIZE=2".to_owned(), "RINGSTEP_ADDRESS is not set"),
        (format!("{OPEN_MPI} RINGSTEP_ADDRESS=a:b"), "not HOST or HOST:PORT"),
        ("MPI_LOCALNRANKS=1 PMI_RANK=1 PMI_SIZE=2 PMI_FD=-1".to_owned(), "PMI_FD"),
    ] {
        let error = place(&environment).unwrap_err();
        assert!(error.message().contains(part), "{environment}: {error}");
    }
}

#[test]
fn damaged_variables_give_a_place_or_an_error() {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let whole = [format!("{BATCH} {STEP}"), format!("{TORCH} RINGSTEP_ADDRESS=[::1]:5"), tf_config("worker", 1)];
    for _ in 0..5000 {
        let mut text = Vec::from_iter(whole.choose(random).unwrap().chars());
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..text.len());
            text[at] = *['[', ']', ',', '-', ':', '"', '9', 'é', ' '].choose(random).unwrap();
        }
        assert!(place(&String::from_iter(text)).ok().flatten().is_none_or(|(rank, size)| rank < size));
    }
}

/// Tickets for these ranks and sizes, of a job on a free port.
fn by_address(places: &[(usize, usize)]) -> Vec<Ticket> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().to_string();
    let ticket = |&(rank, size)| Ticket::new(rank, size, &address).unwrap().with_secret(&"s".repeat(32)).unwrap();
    places.iter().map(ticket).collect()
}

#[test]
fn a_job_is_joined_by_address_again_and_again() {
    on_each(&by_address(&[(0, 3), (1, 3), (2, 3)]), |ticket| {
        for transport in [Transport::Auto, Transport::Tcp, Transport::Auto] {
            let (group, mut ranks) = (ticket.join(transport, 1).unwrap().remove(0), [9; 3]);
            group.all_gather(&[ticket.rank() as u8], &mut ranks, &Call::new(DType::U8, &[])).unwrap();
            assert_eq!(ranks, [0, 1, 2]);
        }
    });
}

#[test]
fn processes_that_contradict_each_other_are_all_told() {
    for (places, part) in [(&[(0, 3), (1, 3), (1, 3)][..], "claim to be rank 1"), (&[(0, 2), (1, 3)], "expects 3")] {
        for error in on_each(&by_address(places), |ticket| ticket.join(Transport::Auto, 1).unwrap_err()) {
            assert!(error.code() == Code::InvalidArgument && error.message().contains(part), "{error}");
        }
    }
}
