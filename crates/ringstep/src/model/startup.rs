//! What must happen once before a model is called: its tables are made and restored, and its init op runs.

use std::collections::HashSet;
use std::path::Path;

use ringstep_format::SavedTable;
use ringstep_format::proto::{GraphDef, NodeDef};
use ringstep_ops::{Endpoint, Instruction};
use ringstep_tensor::{Code, Context, Result, Tensor, error};
use ringstep_text::table::Table;

use super::Model;
use crate::Session;

/// Tensors of the graph that have one value in every call.
pub(super) type Constants = Vec<(Endpoint, Tensor)>;

pub(super) struct Started {
    /// The paths of the assets, and the handles of anonymous tables, of which each call would otherwise make its own.
    pub constants: Constants,
    /// A handle for each of the file's stored tables.
    tables: Vec<Tensor>,
}

impl Model {
    /// The nodes to run before any call. A frozen graph does not list its tables' initializers, so those are found.
    pub(super) fn init_ops(&self) -> Vec<&str> {
        let (file, nodes) = (self.file(), &self.file().graph().node);
        if file.init_op().is_some() || !file.signatures().is_empty() {
            return Vec::from_iter(file.init_op());
        }
        let tables = HashSet::<_>::from_iter(
            nodes.iter().filter(|node| node.op.starts_with("HashTable")).map(|node| &node.name),
        );
        let fills = |node: &NodeDef| node.op.starts_with("InitializeTable") || node.op.starts_with("LookupTableImport");
        let is_initializer =
            |node: &&NodeDef| fills(node) && node.input.first().is_some_and(|table| tables.contains(table));
        nodes.iter().filter(is_initializer).map(|node| &node.name[..]).collect()
    }

    /// A session over the model's graph, which shares its variables, tables and functions.
    pub fn session(&self) -> Result<Session> {
        let constants = self.started()?.constants.iter().map(|(tensor, value)| (tensor.node.clone(), value.clone()));
        let variables = self.file().variables().iter().zip(self.handles());
        let handles =
            variables.flat_map(|(saved, handle)| saved.nodes.iter().map(|node| (node.clone(), handle.clone())));
        let session = Session::with_bound(self.context(), constants.chain(handles));
        let GraphDef { node, versions, .. } = &**self.file().graph();
        session.extend(GraphDef { node: node.clone(), library: None, versions: versions.clone() }).map(|()| session)
    }

    pub(super) fn started(&self) -> Result<&Started> {
        let _turn = self.0.starting.lock();
        let outcome = match self.0.started.get() {
            Some(outcome) => outcome,
            None => match self.start() {
                // Any other error would only come again.
                Err(error) if error.code() == Code::Cancelled => return Err(error),
                outcome => self.0.started.get_or_init(|| outcome),
            },
        };
        outcome.as_ref().map_err(Clone::clone)
    }

    fn start(&self) -> Result<Started> {
        let (file, path) = (self.file(), |path: &Path| Tensor::string(path.as_os_str().as_encoded_bytes()));
        let mut constants =
            Vec::from_iter(file.assets().iter().map(|asset| (asset.tensor.as_str().into(), path(&asset.path))));
        let is_anonymous = |node: &&NodeDef| node.op.starts_with("Anonymous") && node.op.contains("HashTable");
        let anonymous =
            Vec::from_iter(file.graph().node.iter().filter(is_anonymous).map(|node| node.name.as_str().into()));
        let handles = self.run_once(&constants, &anonymous, &[])?;
        constants.extend(anonymous.into_iter().zip(handles));

        let stored = Vec::from_iter(file.tables().iter().map(|table| table.handle.as_str().into()));
        let tables = self.run_once(&constants, &stored, &[])?;
        for (saved, handle) in file.tables().iter().zip(&tables) {
            self.restore(saved, handle).context(|| format!("restoring the table `{}`", saved.handle))?;
        }
        self.run_once(&constants, &[], &self.init_ops()).context(|| "the model's init op")?;
        Ok(Started { constants, tables })
    }

    fn restore(&self, SavedTable { tensors: [keys, values], .. }: &SavedTable, handle: &Tensor) -> Result<()> {
        let checkpoint = self.file().checkpoint().ok_or_else(|| error!(NotFound, "there is no checkpoint"))?;
        Table::of(handle)?.import(checkpoint.get(keys)?, checkpoint.get(values)?)
    }

    fn run_once(&self, constants: &Constants, fetches: &[Endpoint], targets: &[&str]) -> Result<Vec<Tensor>> {
        if fetches.is_empty() && targets.is_empty() {
            return Ok(Vec::new());
        }
        let program = self.link_with(constants, &[], fetches, targets)?;
        let is_idle = |instruction: &Instruction| instruction.op().is_some_and(|op| op.name() == "NoOp");
        if program.instructions().iter().all(is_idle) {
            return Ok(Vec::new());
        }
        self.function(program).call(self.handles())
    }

    /// What a checkpoint holds: the value of each variable, and then the keys and values of each stored table.
    pub(crate) fn stored_values(&self) -> Result<Vec<Tensor>> {
        let mut values = self.values()?;
        // A model that was never called still has the file's tables.
        for table in self.stored_tables() {
            values.extend(table?.export()?);
        }
        Ok(values)
    }

    /// The tables whose entries the model's checkpoint holds, once the model has been called or linked.
    pub(crate) fn stored_tables(&self) -> impl Iterator<Item = Result<&Table>> {
        self.0.started.get().into_iter().flatten().flat_map(|started| &started.tables).map(Table::of)
    }
}
