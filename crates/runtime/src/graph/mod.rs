//! Running programs: regions and their plans, and the order of segments.

mod budget;
mod dataflow;
mod derived;
mod on_gpu;
mod plan;
mod runner;
mod share;
mod shortcut;

use ringstep_cpu::{Executable, Workspace};
use ringstep_cuda::Gpu;
use ringstep_ir::Graph;
use ringstep_ops::{Environment, Library, Site};
use ringstep_tensor::{Result, Tensor, bail, error};

pub(crate) use self::budget::Budget;
pub use self::plan::PlanReport;
pub(crate) use self::runner::Runner;
use crate::host::Replica;
use crate::{Cancellation, Context, Device};

/// What a running program is part of.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub context: &'a Context,
    /// The device that the program was called on, which is one of this process.
    pub device: &'a Device,
    pub cancellation: Option<&'a Cancellation>,
    /// The replica that it runs as, inside a replicated computation.
    pub replica: Option<&'a Replica>,
    /// Whether a parallel device runs it twice at once on one device, so that the two cannot be told apart.
    pub is_aliased: bool,
    /// How many calls it is inside.
    pub depth: usize,
    /// What the program gave to the outermost call, which may name files.
    pub fed: &'a [&'a Tensor],
}

impl<'a> Scope<'a> {
    /// A call on the context's first device.
    pub fn of(context: &'a Context) -> Self {
        let device = &context.cpus()[0];
        Self { context, device, cancellation: None, replica: None, is_aliased: false, depth: 0, fed: &[] }
    }

    /// Where its regions compute, if not on the CPU.
    #[inline]
    pub fn gpu(&self) -> Option<&'a Gpu> {
        self.device.gpu().or(self.context.0.gpus.default.as_ref())
    }

    pub fn check_cancellation(&self) -> Result<()> {
        if self.cancellation.is_some_and(Cancellation::is_cancelled) {
            bail!(Cancelled, "it was cancelled");
        }
        Ok(())
    }

    /// The device that an instruction asks for if this process has it, and else the caller's.
    pub fn device_of(&self, site: &Site) -> Device {
        let wanted =
            site.device.as_ref().and_then(|name| self.context.find_device(&name.or(self.device.parsed_name())));
        wanted.filter(|device| device.resources().is_some()).unwrap_or_else(|| self.device.clone())
    }
}

impl Environment for Scope<'_> {
    fn library(&self) -> &Library {
        self.context.library()
    }

    fn processes(&self) -> usize {
        self.context.0.budget.processes.1
    }

    fn read_file(&self, name: &Tensor) -> Result<Vec<u8>> {
        Scope::read_file(self, name)
    }

    fn share(&self, times: usize, job: &(dyn Fn() + Sync)) {
        self.context.share(times, job);
    }

    fn evaluate(&self, graph: &Graph, mut params: Vec<Tensor>) -> Result<Tensor> {
        let (budget, mut outputs) = (&self.context.0.budget, Vec::new());
        let executable = Executable::compile(std::slice::from_ref(graph), budget.settings)?;
        budget.with_threads(|threads| {
            executable.run(&mut params, &mut outputs, &mut Workspace::for_one_run(), threads)
        })?;
        outputs.pop().flatten().ok_or_else(|| error!(Internal, "an output is missing"))
    }
}
