//! A process that lends its devices to clients.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use ringstep_format::Access;
use ringstep_runtime::remote::{self, RemoteTask, Task};
use ringstep_runtime::{Cancellation, Context, ContextOptions};
use ringstep_tensor::{Context as _, DeviceName, Error, Result, bail, error};
use ringstep_trust::{Door, Secret};
use rustc_hash::FxHashMap;

use crate::line::{Line, Parcel, Service, Side};
use crate::messages::{Action, Greeting, Reply, Roster, VERSION};
use crate::peer::{Peer, action_of};
use crate::secret_for_workers;
use crate::session::Session;

/// How often [`Worker::serve`] looks whether it should stop.
const STOP_CHECK: Duration = Duration::from_millis(100);

/// What a [`Worker`] is made with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// The number of logical devices `CPU:0`, `CPU:1`, ...; by default one.
    pub cpu_devices: Option<usize>,
    /// The most threads that compute one op or function; by default, one per usable core.
    pub threads: Option<usize>,
    /// The files and folders that clients' ops may read and write; by default none.
    pub allowed_paths: Vec<PathBuf>,
    /// By default, the one that [`Secret::load`] finds.
    pub secret: Option<Secret>,
    /// Is given a line of text when a client's session starts or ends.
    pub log: Option<fn(&str)>,
}

/// Runs ops and functions for the clients that hold its secret. Each client has variables and functions of its own.
pub struct Worker {
    door: Door<TcpStream>,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    options: WorkerOptions,
    secret: Secret,
    /// By their ids and the names that they give this worker.
    sessions: Mutex<FxHashMap<(String, String), Weak<Session>>>,
}

impl Worker {
    /// Listens at `HOST:PORT`, or on loopback if there is only a port. Port 0 takes a free one.
    pub fn bind(address: &str, options: &WorkerOptions) -> Result<Self> {
        let secret = secret_for_workers(options.secret.as_ref())?;
        let shared = Shared { options: options.clone(), secret: secret.clone(), sessions: Mutex::default() };
        // Wrong options are reported now, and not to the first client.
        shared.new_context(DeviceName::default())?;
        let listener = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) if !address.starts_with("::") => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
            _ => TcpListener::bind(address),
        };
        let listener = listener.context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: listener.local_addr()?, door: Door::new(listener, secret)?, shared: shared.into() })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves clients until `stop` is cancelled, and then ends their sessions.
    pub fn serve(mut self, stop: &Cancellation) -> Result<()> {
        let mut lines = Lines(Vec::new());
        while !stop.is_cancelled() {
            let Some(connection) = self.door.admit(STOP_CHECK)? else { continue };
            let Ok(caller) = connection.socket.peer_addr() else { continue };
            let reception =
                Reception { worker: self.shared.clone(), session: OnceLock::new(), owned: Mutex::default() };
            lines.0.retain(|line| line.strong_count() > 0);
            match Line::open(connection, Side::Server, format!("the client at {caller}"), Box::new(reception)) {
                Ok(line) => lines.0.push(Arc::downgrade(&line)),
                Err(error) => self.shared.log(&format!("cannot serve {caller}: {error}")),
            }
        }
        Ok(())
    }
}

/// Closes the lines however serving ends.
struct Lines(Vec<Weak<Line>>);

impl Drop for Lines {
    fn drop(&mut self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|line| line.close("the worker has stopped"));
    }
}

impl Shared {
    fn new_context(&self, task: DeviceName) -> Result<Context> {
        let mut options = ContextOptions::default();
        (options.cpu_devices, options.threads, options.task) = (self.options.cpu_devices, self.options.threads, task);
        let context = Context::new(&options)?;
        self.options.allowed_paths.iter().try_for_each(|path| context.allow_path(path, Access::Write))?;
        Ok(context)
    }

    fn log(&self, text: &str) {
        self.options.log.iter().for_each(|log| log(text));
    }
}

/// Answers a client or another worker that has called.
struct Reception {
    worker: Arc<Shared>,
    session: OnceLock<Arc<Session>>,
    /// The context of a session that this line opened, and that ends with it.
    owned: Mutex<Option<Context>>,
}

impl Reception {
    fn greet(&self, line: &Line, Greeting { version, session: id, task }: Greeting, opens: bool) -> Result<Reply> {
        if version != VERSION {
            bail!(FailedPrecondition, "the worker is ringstep {VERSION}, but its caller is {version}");
        }
        let (mut sessions, key) = (self.worker.sessions.lock(), (id.clone(), task.clone()));
        let session = if opens {
            let context = self.worker.new_context(task.parse()?)?;
            let session = Session::new(id, &context, self.worker.secret.clone());
            let mut owned = self.owned.lock();
            line.check()?;
            *owned = Some(context);
            sessions.retain(|_, session| session.strong_count() > 0);
            sessions.insert(key, Arc::downgrade(&session));
            self.worker.log(&format!("serving {} as {task}", line.name()));
            session
        } else {
            let session = sessions.get(&key).and_then(Weak::upgrade);
            session.ok_or_else(|| error!(Unavailable, "it has no session for this client, or was restarted"))?
        };
        let cpus = self.session.get_or_init(|| session).context.get()?.cpus().len() as u32;
        Ok(Reply { cpus, ..Reply::default() })
    }
}

fn introduce(session: &Arc<Session>, client: &Arc<Line>, roster: Roster) -> Result<Reply> {
    let (context, mut tasks) = (session.context.get()?, Vec::new());
    for entry in roster.tasks {
        let (name, is_meeting_place): (DeviceName, _) = (entry.name.parse()?, entry.address.is_none());
        if !name.same_task(context.cpus()[0].parsed_name()) {
            let link: Arc<dyn RemoteTask> = Arc::new(match entry.address {
                Some(address) => Peer::at(session, name.clone(), address),
                None => Peer::on(session, name.clone(), client.clone()),
            });
            tasks.push(Task { name, cpus: entry.cpus as usize, is_meeting_place, link });
        }
    }
    remote::attach(&context, tasks).map(|()| Reply::default())
}

impl Service for Reception {
    fn answer(&self, line: &Arc<Line>, request: Parcel, cancellation: &Cancellation) -> Result<Parcel> {
        let (action, parts) = action_of(request)?;
        let reply = match (action, self.session.get()) {
            (Action::Open(greeting), None) => self.greet(line, greeting, true)?,
            (Action::Join(greeting), None) => self.greet(line, greeting, false)?,
            (_, None) => bail!(FailedPrecondition, "this connection has no session yet"),
            (Action::Introduce(roster), Some(session)) => introduce(session, line, roster)?,
            (action, Some(session)) => return session.answer(line, action, parts, cancellation),
        };
        Parcel::new(&reply, Vec::new())
    }

    fn release(&self, ids: &[u64]) {
        self.session.get().iter().for_each(|session| session.release(ids));
    }

    fn closed(&self, line: &Line, error: &Error) {
        self.session.get().iter().for_each(|session| session.release_all(line));
        let owned = self.owned.lock().take();
        if let Some(context) = owned {
            // An op that is still running keeps the context, but should not keep the other workers' lines.
            _ = remote::attach(&context, Vec::new());
            drop(context);
            self.worker.log(&format!("{error}; its tensors and variables are freed"));
        }
    }
}
