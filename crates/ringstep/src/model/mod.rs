//! A loaded model: its file, its variables and the threads that it computes on.

mod entry;
mod info;
mod legacy;
mod names;
mod run;
mod signature;
mod startup;
mod subgraph;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use ringstep_collective::Patience;
use ringstep_format::{Access, ModelFile};
use ringstep_ops::replicate::cpus_needed;
use ringstep_ops::{Program, Variable};
use ringstep_runtime::{ContextOptions, Function, Precision, timeline};
use ringstep_tensor::{Context, Error, Result, Tensor, bail, ensure};

pub(crate) use self::entry::{Entry, SERVING, TRAINING};
pub use self::info::{ModelInfo, SignatureInfo, TensorInfo, VariableInfo};
pub(crate) use self::names::{InputColumns, Names, Target};
pub use self::run::RunOptions;
use self::signature::Callable;
pub use self::signature::Signature;

/// The kind of hardware that computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The processor's cores.
    #[default]
    Cpu,
    /// An NVIDIA GPU, which takes each batch whole. The processes of a launch take the GPUs in turn.
    Gpu,
}

impl FromStr for DeviceKind {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => bail!(InvalidArgument, "there is no device `{name}`; choose `cpu` or `gpu`"),
        }
    }
}

/// Where a model computes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// How many replicas share each batch. By default this is chosen from the usable cores and the batch.
    pub replicas: Option<usize>,
    /// The most threads that compute; by default, one per usable core. With 1, none is started to compute.
    pub threads: Option<usize>,
    /// The fewest logical CPU devices; by default as many as the graph names.
    pub cpu_devices: Option<usize>,
    /// The kind of hardware.
    pub device: DeviceKind,
    /// How a GPU multiplies float32 matrices and convolves. The CPU always does so in full.
    pub precision: Precision,
    /// Whether to share each batch with the other processes of the launch that started this one, if any. All must
    /// load the same model, and make the same calls on the same data. Each gets every result in full.
    pub join_launch: bool,
    /// Files and folders that the model's ops may read and write. Without any, they can only read its own folder.
    pub allowed_paths: Vec<PathBuf>,
    /// The tags of the meta graph to use; by default the one tagged `serve`, or the only one.
    pub tags: Vec<String>,
}

/// How a model is saved.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SaveOptions {
    /// Whether to replace an existing SavedModel folder. Nothing else is ever replaced, nor is the model's own folder.
    pub overwrite: bool,
}

/// A SavedModel or a frozen graph, with the current values of its variables.
///
/// Any number of threads may call it at once. A clone is another handle to the same variables.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    path: PathBuf,
    file: ModelFile,
    context: crate::Context,
    /// One for each of the file's variables.
    handles: Vec<Tensor>,
    names: RwLock<Arc<Names>>,
    started: OnceLock<Result<startup::Started>>,
    starting: Mutex<()>,
    callables: Mutex<HashMap<String, Arc<Callable>>>,
}

impl Model {
    /// Loads a SavedModel, a meta graph with its checkpoint, or a frozen GraphDef, to compute on every usable core.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::default())
    }

    /// Loads a model to compute where `options` say.
    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        ensure!(options.replicas != Some(0) && options.threads != Some(0), "replicas and threads must be at least 1");
        let _span = timeline::span("load", || path.to_string_lossy());
        let file = ModelFile::open_tagged(path, &options.tags)?;
        let mut budget = ContextOptions::default();
        (budget.replicas, budget.threads, budget.join_launch) =
            (options.replicas, options.threads, options.join_launch);
        (budget.computes_on_gpu, budget.precision) = (options.device == DeviceKind::Gpu, options.precision);
        budget.cpu_devices = Some(cpus_needed(file.graph()).max(options.cpu_devices.unwrap_or(1)));
        // Few callers can cancel a model's calls, so their waits must end by themselves.
        budget.queue_timeout = Some(Patience::from_environment()?.fail_after);
        let context = crate::Context::new(&budget)?;
        file.own_folders().try_for_each(|folder| context.allow_path(folder, Access::Read))?;
        options.allowed_paths.iter().try_for_each(|allowed| context.allow_path(allowed, Access::Write))?;
        context.library().add_all(file.graph()).context(|| path.display())?;
        let handles = file.variables().iter().map(|saved| Variable::handle_to(&saved.name, saved.value.clone()));
        let handles: Vec<_> = handles.collect();
        context.library().add_custom_gradients_of(&file, &handles);
        Ok(Self(Arc::new(Loaded {
            path: file.folder().unwrap_or(path).to_owned(),
            context,
            handles,
            names: RwLock::new(Names::read(&file).context(|| path.display())?.into()),
            started: OnceLock::new(),
            starting: Mutex::default(),
            callables: Mutex::default(),
            file,
        })))
    }

    /// The SavedModel's folder, or the frozen graph's file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// This process's index in the launch that the model joined, or 0. Only rank 0 need print or save.
    pub fn rank(&self) -> usize {
        self.0.context.rank()
    }

    /// The name and current value of each variable, in the model's order. Later training leaves these values alone.
    pub fn variables(&self) -> Result<Vec<(String, Tensor)>> {
        let names = self.file().variables().iter().map(|saved| saved.name.clone());
        Ok(names.zip(self.values()?).collect())
    }

    /// The class names that training met as labels, in the order of the model's scores; empty if it met none.
    pub fn classes(&self) -> Vec<String> {
        self.names().classes().to_vec()
    }

    /// Writes a SavedModel with the current values of the variables into a folder that does not exist yet.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.save_with(folder, &SaveOptions::default())
    }

    /// Writes a SavedModel, which appears whole or not at all.
    pub fn save_with(&self, folder: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        let names = self.names().to_file()?;
        let extra = names.as_deref().map(|bytes| (names::FILE, bytes));
        self.file().save(folder.as_ref(), &self.stored_values()?, extra.as_slice(), options.overwrite)
    }

    /// Makes the refusals that [`save_with`](Self::save_with) would make, so that they can come before training.
    pub fn check_save(&self, folder: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        self.file().check_target(folder.as_ref(), options.overwrite)
    }

    /// The file as it was read.
    #[doc(hidden)]
    pub fn file(&self) -> &ModelFile {
        &self.0.file
    }

    pub(crate) fn handles(&self) -> &[Tensor] {
        &self.0.handles
    }

    pub(crate) fn values(&self) -> Result<Vec<Tensor>> {
        self.handles().iter().map(|handle| Variable::of(handle)?.read()?.to_host()).collect()
    }

    pub(crate) fn context(&self) -> &crate::Context {
        &self.0.context
    }

    pub(crate) fn names(&self) -> Arc<Names> {
        self.0.names.read().clone()
    }

    pub(crate) fn set_names(&self, names: Names) {
        *self.0.names.write() = names.into();
    }

    pub(crate) fn function(&self, program: Program) -> Function {
        Function::new(program.into(), &self.0.context)
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.0.path).finish()
    }
}
