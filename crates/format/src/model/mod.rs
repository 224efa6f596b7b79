//! A model as it lies on disk: a SavedModel or a frozen graph.

mod companions;
mod entry_points;
mod gradients;
mod identify;
mod objects;
mod restore;
mod save;
mod training;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringstep_tensor::{Context, Result, bail, ensure, error};

use self::companions::Companions;
pub use self::entry_points::{Asset, Signature, TensorSpec};
pub use self::gradients::CustomGradient;
use self::objects::Objects;
use self::restore::Nodes;
pub use self::training::TrainingTrace;
pub use self::variables::SavedVariable;
use self::variables::Variables;
use crate::files::parent_of;
use crate::proto::{Bytes, GraphDef, Message, MetaGraphDef, SavedModel};
use crate::{Checkpoint, files};

const PROTO_FILE: &str = "saved_model.pb";
const CHECKPOINT_PREFIX: &str = "variables/variables";

/// A model's graph, entry points and variables. It holds all that it needs, so its files may change or go.
pub struct ModelFile {
    graph: Arc<GraphDef>,
    signatures: BTreeMap<String, Signature>,
    init_op: Option<String>,
    assets: Vec<Asset>,
    variables: Variables,
    training_trace: Result<Option<TrainingTrace>>,
    custom_gradients: Vec<CustomGradient>,
    /// Absent for a frozen graph.
    source: Option<Source>,
}

/// What [`ModelFile::save`] carries over.
struct Source {
    /// With links resolved.
    folder: PathBuf,
    proto: Bytes,
    /// Only saving and `extra_file` need these, so a failure to read them waits until then.
    companions: Result<Companions>,
}

impl ModelFile {
    /// Opens a SavedModel folder, its `saved_model.pb`, or a binary frozen GraphDef, and verifies the checkpoint.
    ///
    /// Of several meta graphs it picks the one tagged `serve`. For any other kind of file, the error says what it is.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            identify::check_folder(path)?;
            Self::open_saved_model(path)
        } else if path.ends_with(PROTO_FILE) {
            Self::open_saved_model(parent_of(path))
        } else {
            Self::open_frozen(path)
        }
    }

    fn open_frozen(path: &Path) -> Result<Self> {
        let graph: GraphDef = decode(path, &files::read(path)?.into(), "GraphDef")?;
        let plausible = !graph.node.is_empty() && graph.node.iter().all(|node| !node.op.is_empty());
        ensure!(plausible, "{}: it holds no TensorFlow graph", path.display());
        Ok(Self {
            graph: Arc::new(graph),
            signatures: BTreeMap::new(),
            init_op: None,
            assets: Vec::new(),
            variables: Variables::default(),
            training_trace: Ok(None),
            custom_gradients: Vec::new(),
            source: None,
        })
    }

    fn open_saved_model(folder: &Path) -> Result<Self> {
        let path = folder.join(PROTO_FILE);
        let place = || path.display();
        let proto = Bytes::from(files::read(&path)?);
        let mut meta = pick_meta_graph(decode(&path, &proto, "SavedModel")?).context(place)?;
        let graph = meta.graph_def.take().ok_or_else(|| error!(DataLoss, "it holds no graph")).context(place)?;
        let nodes = Nodes::new(&graph.node);
        let objects = Objects::new(meta.object_graph_def.as_ref(), &graph);

        let restores = restore::find(&graph, &nodes, meta.saver_def.as_ref()).context(place)?;
        let prefix = folder.join(CHECKPOINT_PREFIX);
        let needs_checkpoint = !restores.is_empty() || objects.variables().next().is_some();
        let has_checkpoint = needs_checkpoint || Checkpoint::index_path(&prefix).exists();
        let checkpoint = has_checkpoint.then(|| Checkpoint::read(&prefix)).transpose()?;
        let (variables, handles) = Variables::link(checkpoint, &restores, &objects, &nodes, &meta)
            .context(|| format!("{} does not match its checkpoint", place()))?;

        let folder = folder.canonicalize().context(|| folder.display())?;
        Ok(Self {
            signatures: entry_points::signatures(&meta, &graph, &nodes).context(place)?,
            init_op: entry_points::init_op(&meta),
            assets: entry_points::assets(&meta, &folder).context(place)?,
            training_trace: training::find(&objects, &handles, &graph).context(place),
            custom_gradients: gradients::find(&objects, &graph),
            variables,
            source: Some(Source { companions: Companions::gather(&folder), folder, proto }),
            graph: Arc::new(graph),
        })
    }

    /// The SavedModel's folder; none for a frozen graph.
    pub fn folder(&self) -> Option<&Path> {
        self.source.as_ref().map(|source| source.folder.as_path())
    }

    /// The folders that hold the model's own files, which its ops may read.
    pub fn own_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folder()
            .into_iter()
            .flat_map(|folder| companions::download_store(folder).into_iter().chain([folder.into()]))
    }

    /// The graph and its function library.
    pub fn graph(&self) -> &Arc<GraphDef> {
        &self.graph
    }

    /// The entry points, by key.
    pub fn signatures(&self) -> &BTreeMap<String, Signature> {
        &self.signatures
    }

    /// The node to run once, with the [`assets`](Self::assets) fed, after the variables have their values.
    pub fn init_op(&self) -> Option<&str> {
        self.init_op.as_deref()
    }

    /// The files that the init op expects to be told about.
    pub fn assets(&self) -> &[Asset] {
        &self.assets
    }

    /// The variables, in the order that the model lists them.
    pub fn variables(&self) -> &[SavedVariable] {
        &self.variables.list
    }

    /// Everything that the checkpoint holds, such as the contents of mutable tables.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.variables.checkpoint.as_ref()
    }

    /// How a legacy Keras model computes while it trains. It is an error if there is a trace that cannot be called.
    pub fn training_trace(&self) -> Result<Option<TrainingTrace>> {
        self.training_trace.clone()
    }

    /// The gradients from `tf.custom_gradient` that the file holds.
    pub fn custom_gradients(&self) -> &[CustomGradient] {
        &self.custom_gradients
    }

    /// A file of `assets.extra/`, if it is there.
    pub fn extra_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(source) = &self.source else { return Ok(None) };
        source.companions()?.read(&companions::extra_path(name)?)
    }
}

impl Source {
    fn companions(&self) -> Result<&Companions> {
        self.companions.as_ref().map_err(Clone::clone)
    }
}

fn decode<M: Message + Default>(path: &Path, bytes: &Bytes, kind: &str) -> Result<M> {
    identify::check_file(path, bytes)?;
    M::decode(bytes.clone()).map_err(|cause| {
        identify::explain_text(path, bytes).unwrap_or_else(|| {
            error!(DataLoss, "{}: it is truncated, corrupt or not a {kind} ({cause})", path.display())
        })
    })
}

fn pick_meta_graph(model: SavedModel) -> Result<MetaGraphDef> {
    let tags = |meta: &MetaGraphDef| meta.meta_info_def.as_ref().map_or(Vec::new(), |info| info.tags.clone());
    let mut graphs = model.meta_graphs;
    let all_tags: Vec<_> = graphs.iter().map(tags).collect();
    // Plain `serve` comes before `serve, gpu` and `serve, tpu`.
    let serving = (0..graphs.len()).filter(|&at| all_tags[at].iter().any(|tag| tag == "serve"));
    match (serving.min_by_key(|&at| all_tags[at].len()), graphs.len()) {
        (Some(at), _) => Ok(graphs.swap_remove(at)),
        (None, 1) => Ok(graphs.swap_remove(0)),
        (None, 0) => bail!(DataLoss, "it holds no graph, so it is truncated or corrupt"),
        (None, _) => bail!(NotFound, "none of its graphs is tagged `serve`; their tags are {all_tags:?}"),
    }
}
