//! A model as it lies on disk: a SavedModel, a meta graph with its checkpoint, or a frozen graph.

mod companions;
mod entry_points;
mod gradients;
mod identify;
mod locate;
mod objects;
mod restore;
mod save;
mod tables;
mod training;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringstep_tensor::{Context, Result, bail, ensure, error};

use self::companions::Companions;
pub use self::entry_points::{Asset, Signature, TensorSpec};
pub use self::gradients::CustomGradient;
use self::locate::{Location, locate};
use self::objects::Objects;
use self::restore::Nodes;
pub use self::tables::SavedTable;
pub use self::training::TrainingTrace;
pub use self::variables::SavedVariable;
use self::variables::Variables;
use crate::files::parent_of;
use crate::proto::collection_def::Kind;
use crate::proto::{Bytes, GraphDef, Message, MetaGraphDef, NodeDef, SavedModel, text_to_binary};
use crate::{Checkpoint, files};

const PROTO_FILE: &str = "saved_model.pb";
const TEXT_PROTO_FILE: &str = "saved_model.pbtxt";
const CHECKPOINT_PREFIX: &str = "variables/variables";

/// A model's graph, entry points and variables. It holds all that it needs, so its files may change or go.
pub struct ModelFile {
    graph: Arc<GraphDef>,
    signatures: BTreeMap<String, Signature>,
    init_op: Option<String>,
    assets: Vec<Asset>,
    variables: Variables,
    tables: Vec<SavedTable>,
    training_trace: Result<Option<TrainingTrace>>,
    custom_gradients: Vec<CustomGradient>,
    /// Only a SavedModel has one.
    source: Option<Source>,
}

/// What [`ModelFile::save`] carries over.
struct Source {
    /// With links resolved.
    folder: PathBuf,
    proto: Bytes,
    /// The position in `proto` of the meta graph that was opened.
    meta_graph: usize,
    /// Only saving and `extra_file` need these, so a failure to read them waits until then.
    companions: Result<Companions>,
}

impl ModelFile {
    /// Opens a model and verifies its checkpoint: a SavedModel's folder or `saved_model.pb`, a meta graph or its
    /// checkpoint, or a frozen GraphDef. Graphs may be in text form. For any other file, the error says what it is.
    ///
    /// Of several meta graphs it picks the one tagged `serve`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_tagged(path, &[])
    }

    /// As [`open`](Self::open), and of a SavedModel it picks the meta graph that has exactly these tags, if any are given.
    pub fn open_tagged(path: &Path, tags: &[String]) -> Result<Self> {
        match locate(path)? {
            Location::SavedModel(graph) => Self::open_saved_model(&graph, tags),
            _ if !tags.is_empty() => {
                bail!(InvalidArgument, "{} is not a SavedModel, so it has no tags", path.display())
            }
            Location::MetaGraph { graph, prefix } => Self::open_meta_graph(&graph, &prefix),
            Location::Frozen(graph) => Self::open_frozen(&graph),
        }
    }

    fn open_frozen(path: &Path) -> Result<Self> {
        let (graph, _): (GraphDef, _) = decode(path, &files::read(path)?.into(), "GraphDef")?;
        let plausible = !graph.node.is_empty() && graph.node.iter().all(|node| !node.op.is_empty());
        ensure!(plausible, "{}: it holds no TensorFlow graph", path.display());
        Ok(Self {
            graph: Arc::new(graph),
            signatures: BTreeMap::new(),
            init_op: None,
            assets: Vec::new(),
            variables: Variables::default(),
            tables: Vec::new(),
            training_trace: Ok(None),
            custom_gradients: Vec::new(),
            source: None,
        })
    }

    fn open_saved_model(path: &Path, tags: &[String]) -> Result<Self> {
        let folder = parent_of(path).canonicalize().context(|| path.display())?;
        let (mut model, proto): (SavedModel, _) = decode(path, &files::read(path)?.into(), "SavedModel")?;
        let meta_graph = pick_meta_graph(&model.meta_graphs, tags).context(|| path.display())?;
        let meta = model.meta_graphs.swap_remove(meta_graph);
        let model = Self::of_meta_graph(path, meta, &parent_of(path).join(CHECKPOINT_PREFIX), &folder)?;
        Ok(Self {
            source: Some(Source { companions: Companions::gather(&folder), folder, proto, meta_graph }),
            ..model
        })
    }

    fn open_meta_graph(path: &Path, prefix: &Path) -> Result<Self> {
        let (mut meta, _): (MetaGraphDef, _) = decode(path, &files::read(path)?.into(), "MetaGraphDef")?;
        // The program that saved it would have run these itself.
        let tables = match entry_points::collection(&meta, "table_initializer") {
            Some(Kind::NodeList(nodes)) => nodes.value.iter().map(|node| format!("^{node}")).collect(),
            _ => Vec::new(),
        };
        let init =
            NodeDef { name: "_initialize_tables".into(), op: "NoOp".into(), input: tables, ..NodeDef::default() };
        meta.graph_def.iter_mut().for_each(|graph| graph.node.push(init.clone()));
        let model = Self::of_meta_graph(path, meta, prefix, parent_of(path))?;
        Ok(Self { init_op: model.init_op.or(Some(init.name)), ..model })
    }

    fn of_meta_graph(path: &Path, mut meta: MetaGraphDef, prefix: &Path, folder: &Path) -> Result<Self> {
        let place = || path.display();
        let graph = meta.graph_def.take().ok_or_else(|| error!(DataLoss, "it holds no graph")).context(place)?;
        let nodes = Nodes::new(&graph.node);
        let objects = Objects::new(meta.object_graph_def.as_ref(), &graph);

        let restores = restore::find(&graph, &nodes, meta.saver_def.as_ref()).context(place)?;
        let tables = tables::find(&graph, &nodes, meta.saver_def.as_ref()).context(place)?;
        let needs_checkpoint = !restores.is_empty() || !tables.is_empty() || objects.variables().next().is_some();
        let has_checkpoint = needs_checkpoint || Checkpoint::index_path(prefix).exists();
        let checkpoint = has_checkpoint.then(|| Checkpoint::read_shelved(prefix)).transpose()?;
        let (variables, handles) = Variables::link(checkpoint, &restores, &objects, &nodes, &meta)
            .context(|| format!("{} does not match its checkpoint", place()))?;

        Ok(Self {
            signatures: entry_points::signatures(&meta, &graph, &nodes).context(place)?,
            init_op: entry_points::init_op(&meta),
            assets: entry_points::assets(&meta, folder).context(place)?,
            training_trace: training::find(&objects, &handles, &graph).context(place),
            custom_gradients: gradients::find(&objects, &graph, &handles),
            variables,
            tables,
            source: None,
            graph: Arc::new(graph),
        })
    }

    /// The SavedModel's folder; none for the other forms.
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

    /// A SavedModel's serialized `MetaGraphDef`, with the fields that are not read here.
    pub fn stored_meta_graph(&self) -> Option<Bytes> {
        #[derive(prost::Message)]
        struct Unopened {
            #[prost(bytes = "bytes", repeated, tag = "2")]
            meta_graphs: Vec<Bytes>,
        }
        let source = self.source.as_ref()?;
        Unopened::decode(source.proto.clone()).ok()?.meta_graphs.into_iter().nth(source.meta_graph)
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

    /// The mutable tables that the checkpoint holds.
    pub fn tables(&self) -> &[SavedTable] {
        &self.tables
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

/// A file's message and its binary form.
fn decode<M: Message + Default>(path: &Path, bytes: &Bytes, kind: &str) -> Result<(M, Bytes)> {
    identify::check_file(path, bytes)?;
    let text = str::from_utf8(bytes).ok().filter(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()));
    let binary = text.map_or(Ok(bytes.clone()), |text| text_to_binary(kind, text)).context(|| path.display())?;
    match M::decode(binary.clone()) {
        Ok(message) => Ok((message, binary)),
        Err(cause) => bail!(DataLoss, "{}: it is truncated, corrupt or not a {kind} ({cause})", path.display()),
    }
}

fn pick_meta_graph(graphs: &[MetaGraphDef], wanted: &[String]) -> Result<usize> {
    let tags = |meta: &MetaGraphDef| meta.meta_info_def.as_ref().map_or(Vec::new(), |info| info.tags.clone());
    let all_tags: Vec<_> = graphs.iter().map(tags).collect();
    if !wanted.is_empty() {
        let found = all_tags.iter().position(|tags| BTreeSet::from_iter(tags) == BTreeSet::from_iter(wanted));
        let absent = || error!(NotFound, "none of its graphs has the tags {wanted:?}; their tags are {all_tags:?}");
        return found.ok_or_else(absent);
    }
    // Plain `serve` comes before `serve, gpu` and `serve, tpu`.
    let serving = (0..graphs.len()).filter(|&at| all_tags[at].iter().any(|tag| tag == "serve"));
    match (serving.min_by_key(|&at| all_tags[at].len()), graphs.len()) {
        (Some(at), _) => Ok(at),
        (None, 1) => Ok(0),
        (None, 0) => bail!(DataLoss, "it holds no graph, so it is truncated or corrupt"),
        (None, _) => {
            bail!(NotFound, "none of its graphs is tagged `serve`; choose one by its tags (--tags): {all_tags:?}")
        }
    }
}
