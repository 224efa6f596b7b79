//! Another task, as the runtime calls it.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringstep_format::proto::NameAttrList;
use ringstep_ops::tasks::functions_in;
use ringstep_runtime::Cancellation;
use ringstep_runtime::remote::{self, RemoteOp, RemoteTask};
use ringstep_tensor::{Code, Context as _, DeviceName, Error, Result, Tensor, error};
use ringstep_trust::{Secret, Secured, secure_as_client};

use crate::functions::Taught;
use crate::line::{Line, Parcel, Service, Side};
use crate::messages::{Action, Greeting, Reply, Request, Run, VERSION};
use crate::session::Session;
use crate::values::{Packer, Unpacker};

/// How long one worker tries to reach another, which its client has reached already.
const JOINING_TIME: Duration = Duration::from_secs(5);
const REDIAL_PAUSE: Duration = Duration::from_millis(20);

pub struct Peer {
    session: Arc<Session>,
    task: DeviceName,
    /// From the client's description of the cluster, and from nowhere else.
    address: String,
    line: OnceLock<Result<Arc<Line>>>,
    taught: Mutex<Taught>,
}

impl Peer {
    /// A worker that is called when it is first needed.
    pub fn at(session: &Arc<Session>, task: DeviceName, address: String) -> Self {
        Self { session: session.clone(), task, address, line: OnceLock::new(), taught: Mutex::default() }
    }

    /// A task to which there is a line already.
    pub fn on(session: &Arc<Session>, task: DeviceName, line: Arc<Line>) -> Self {
        let peer = Self::at(session, task, String::new());
        peer.line.get_or_init(|| Ok(line));
        peer
    }

    /// Starts the session on this worker, and returns the number of its devices.
    pub fn open(&self, timeout: Duration) -> Result<u32> {
        let (line, reply) = self.greet(Action::Open, timeout)?;
        self.line.get_or_init(|| Ok(line));
        Ok(reply.cpus)
    }

    /// Makes a request that carries no tensors.
    pub fn ask(&self, action: Action) -> Result<Reply> {
        ask(self.line()?, action)
    }

    fn line(&self) -> Result<&Arc<Line>> {
        let join = || self.greet(Action::Join, JOINING_TIME).map(|(line, _)| line);
        self.line.get_or_init(join).as_ref().map_err(Error::clone)
    }

    fn greet(&self, action: fn(Greeting) -> Action, timeout: Duration) -> Result<(Arc<Line>, Reply)> {
        let name = format!("{} at {}", self.task, self.address);
        let connection =
            dial(&self.address, &self.session.secret, timeout).context(|| format!("cannot reach {name}"))?;
        let service = Callee { session: self.session.clone(), task: self.task.clone() };
        let line = Line::open(connection, Side::Client, name.clone(), Box::new(service))?;
        let greeting =
            Greeting { version: VERSION.into(), session: self.session.id.clone(), task: self.task.to_string() };
        let reply = ask(&line, action(greeting))
            .inspect_err(|_| line.close("it refused"))
            .context(|| format!("cannot use {name}"))?;
        Ok((line, reply))
    }
}

impl RemoteTask for Peer {
    fn run(&self, op: &RemoteOp) -> Result<Vec<Tensor>> {
        let (session, line) = (&self.session, self.line()?);
        // A value can still be fetched once its context has gone.
        if let Ok(context) = session.context.get() {
            let mut functions = functions_in(op.attrs);
            functions.extend(context.library().find(op.name).map(|_| op.name));
            if !functions.is_empty() {
                let send = |definitions| ask(line, Action::Define(definitions)).map(drop);
                self.taught.lock().teach(context.library(), &functions, send)?;
            }
        }
        let mut packer = Packer { session, line, asked: Some(&self.task), cpu: 0, parts: Vec::new() };
        let run = Run {
            cpu: op.cpu as u32,
            op: NameAttrList { name: op.name.into(), attr: op.attrs.to_proto() },
            inputs: op.inputs.iter().map(|input| packer.pack(input, false)).collect::<Result<_>>()?,
            fetched: op.fetched as u64,
            replicas: op.replicas.map(|replicas| replicas as u32),
            is_aliased: op.is_aliased,
            depth: op.depth as u32,
        };
        let request = Parcel::new(&Request { action: Some(Action::Run(run)) }, packer.parts)?;
        let (reply, parts) = line.call(request, op.cancellation)?.open::<Reply>()?;
        Unpacker { session, line, parts: &parts }.unpack(reply.values)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.line.get().into_iter().flatten().for_each(|line| line.close("its session has ended"));
    }
}

fn ask(line: &Arc<Line>, action: Action) -> Result<Reply> {
    Ok(line.call(Parcel::new(&Request { action: Some(action) }, Vec::new())?, None)?.open()?.0)
}

/// Calls until the time is over, since the worker may still be starting.
fn dial(address: &str, secret: &Secret, timeout: Duration) -> Result<Secured<TcpStream>> {
    let (started, mut failure) = (Instant::now(), error!(Unavailable, "the name has no address"));
    loop {
        let candidates = match address.to_socket_addrs() {
            Ok(candidates) => Vec::from_iter(candidates),
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => {
                return Err(error!(InvalidArgument, "an address is HOST:PORT ({cause})"));
            }
            Err(cause) => {
                failure = cause.into();
                Vec::new()
            }
        };
        for candidate in &candidates {
            let left = || timeout.saturating_sub(started.elapsed()).max(REDIAL_PAUSE);
            let socket = TcpStream::connect_timeout(candidate, left() / candidates.len() as u32).map_err(Error::from);
            match socket.and_then(|socket| secure_as_client(socket, secret, left())) {
                Err(error) if error.code() != Code::Unauthenticated => failure = error,
                outcome => return outcome,
            }
        }
        if started.elapsed() >= timeout {
            return Err(Error::new(Code::Unavailable, failure.message()));
        }
        std::thread::sleep(REDIAL_PAUSE);
    }
}

/// Answers a worker that we have called, when it calls back.
struct Callee {
    session: Arc<Session>,
    task: DeviceName,
}

impl Service for Callee {
    fn answer(&self, line: &Arc<Line>, request: Parcel, cancellation: &Cancellation) -> Result<Parcel> {
        let (action, parts) = action_of(request)?;
        self.session.answer(line, action, parts, cancellation)
    }

    fn release(&self, ids: &[u64]) {
        self.session.release(ids);
    }

    fn closed(&self, line: &Line, error: &Error) {
        self.session.release_all(line);
        self.session.context.get().iter().for_each(|context| remote::report_loss(context, &self.task, error));
    }
}

pub fn action_of(request: Parcel) -> Result<(Action, Vec<Tensor>)> {
    let (Request { action }, parts) = request.open()?;
    Ok((action.ok_or_else(|| error!(InvalidArgument, "the request is empty"))?, parts))
}
