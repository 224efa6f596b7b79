//! The processes of Hydra, which is the `mpiexec` of MPICH, Intel MPI and MVAPICH.
//!
//! Nothing in their environment tells one job from another. So we ask for the job's name in version 1 of the Process
//! Management Interface: a line of `key=value` pairs each way, on a socket that the launcher leaves open.
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ringstep_tensor::{Context, Result, ensure, error};

use super::{ADDRESS_VARIABLE, Ticket, Variables, Venue};

const ANSWER_TIME: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 1024;

pub fn ticket(variables: Variables) -> Result<Option<Ticket>> {
    // Slurm can set PMI_RANK too, but says more in variables of its own.
    const MARK: &str = "MPI_LOCALNRANKS";
    if !variables.has(MARK) || !variables.has("PMI_RANK") {
        return Ok(None);
    }
    let (rank, size) = (variables.number("PMI_RANK")?, variables.number("PMI_SIZE")?);
    let identity = match size == 1 || variables.has(ADDRESS_VARIABLE) {
        true => String::new(),
        false => variables.number("PMI_FD").and_then(job_name).context(|| {
            format!("it gives the job's name once to each rank; {ADDRESS_VARIABLE}=HOST:PORT does without that")
        })?,
    };
    Ok(Some(Ticket { launcher_mark: Some(MARK), ..Ticket::at(rank, size, identity, Venue::posted(None))? }))
}

fn job_name(descriptor: RawFd) -> Result<String> {
    let is_socket = std::fs::metadata(format!("/proc/self/fd/{descriptor}")).is_ok_and(|it| it.file_type().is_socket());
    ensure!(is_socket, "PMI_FD is not an open socket");
    // SAFETY: the descriptor is open, and was inherited, so nothing in this process owns it and would close it.
    let socket = UnixStream::from(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?);
    socket.set_read_timeout(Some(ANSWER_TIME))?;
    let ask = |command: &str| -> Result<String> {
        let mut answer = String::new();
        (&socket).write_all(format!("cmd={command}\n").as_bytes())?;
        BufReader::new((&socket).take(LONGEST_ANSWER)).read_line(&mut answer)?;
        Ok(answer)
    };
    ask("init pmi_version=1 pmi_subversion=1")?;
    let answer = ask("get_my_kvsname")?;
    // Or else our end would count as a crash.
    ask("finalize")?;
    let name = answer.split_whitespace().find_map(|pair| pair.strip_prefix("kvsname="));
    name.map(str::to_owned).ok_or_else(|| error!(Unavailable, "the answer was {answer:?}"))
}
