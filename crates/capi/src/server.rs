//! Clusters as a `ServerDef` describes them, and workers inside a C program.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use ringstep::proto::Message;
use ringstep::{Cancellation, Cluster, DeviceName, Result, Worker, WorkerOptions};
use ringstep_tensor::{bail, error};

use crate::boundary::{bytes, c_string, decode, given};
use crate::config::Config;
use crate::status::{TF_Status, report};

#[derive(Message)]
pub struct ServerDef {
    #[prost(message, required, tag = "1")]
    cluster: ClusterDef,
    #[prost(string, tag = "2")]
    job_name: String,
    #[prost(uint32, tag = "3")]
    task_index: u32,
    #[prost(message, required, tag = "4")]
    default_session_config: Config,
}

#[derive(Message)]
struct ClusterDef {
    #[prost(message, repeated, tag = "1")]
    job: Vec<JobDef>,
}

#[derive(Message)]
struct JobDef {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(btree_map = "uint32, string", tag = "2")]
    tasks: BTreeMap<u32, String>,
}

impl ServerDef {
    fn tasks(&self) -> impl Iterator<Item = (&str, u32, &str)> {
        self.cluster.job.iter().flat_map(|job| job.tasks.iter().map(|(&task, address)| (&*job.name, task, &**address)))
    }

    pub fn cluster(&self) -> Cluster {
        self.tasks().fold(Cluster::new(), |cluster, (job, task, address)| cluster.task(job, task, address))
    }

    pub fn own_task(&self) -> Result<DeviceName> {
        format!("/job:{}/replica:0/task:{}", self.job_name, self.task_index).parse()
    }

    fn own_address(&self) -> Result<&str> {
        let Self { job_name, task_index, .. } = self;
        let own = self.tasks().find(|&(job, task, _)| job == job_name && task == *task_index);
        Ok(own.ok_or_else(|| error!(InvalidArgument, "the cluster's job {job_name} has no task {task_index}"))?.2)
    }
}

pub struct TF_Server {
    target: CString,
    stop: Cancellation,
    unstarted: Mutex<Option<Worker>>,
    serving: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl TF_Server {
    fn join(&self) -> Result<()> {
        // The lock is kept, so that whoever else joins waits too.
        let mut serving = self.serving.lock();
        serving.take().map_or(Ok(()), |thread| thread.join().map_err(|_| error!(Internal, "the worker panicked"))?)
    }
}

/// It is a ringstep worker. It listens on just the address that the cluster lists for it, and asks for the secret.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewServer(
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_Server>> {
    report(status, || {
        // SAFETY: the caller gives this many bytes.
        let server: ServerDef = decode(unsafe { bytes(proto, length) }, "ServerDef")?;
        let (mut options, config) = (WorkerOptions::default(), &server.default_session_config);
        (options.cpu_devices, options.threads) = (config.cpu_devices(), config.threads());
        let worker = Worker::bind(server.own_address()?, &options)?;
        let target = c_string(&format!("grpc://{}", worker.address()));
        let (stop, serving) = Default::default();
        Ok(Some(TF_Server { target, stop, unstarted: Some(worker).into(), serving }.into()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerStart(server: Option<&TF_Server>, status: Option<&mut TF_Status>) {
    report(status, || {
        let server = given(server, "server")?;
        if server.stop.is_cancelled() {
            bail!(FailedPrecondition, "the server has been stopped");
        }
        if let Some(worker) = server.unstarted.lock().take() {
            let stop = server.stop.clone();
            *server.serving.lock() =
                Some(thread::Builder::new().name("worker".into()).spawn(move || worker.serve(&stop))?);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerStop(server: Option<&TF_Server>, status: Option<&mut TF_Status>) {
    report(status, || given(server, "server").map(|server| server.stop.cancel()));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerJoin(server: Option<&TF_Server>, status: Option<&mut TF_Status>) {
    report(status, || given(server, "server")?.join());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ServerTarget(server: &TF_Server) -> *const c_char {
    server.target.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteServer(server: Option<Box<TF_Server>>) {
    if let Some(server) = server {
        server.stop.cancel();
        _ = server.join();
    }
}
