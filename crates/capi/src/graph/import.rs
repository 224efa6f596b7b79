//! Adding a `GraphDef` to a graph.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_uchar};

use ringstep::Result;
use ringstep::proto::attr_value::Value;
use ringstep::proto::{GraphDef, NodeDef};
use ringstep_ops::{Endpoint, RECOMPUTED};
use ringstep_tensor::{ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, PRODUCER, Port, TF_Graph, TF_Operation, TF_Output, free_name};
use crate::boundary::{Text, c_string, fill, given};
use crate::buffer::{self, TF_Buffer};
use crate::status::{TF_Status, report};

/// Before this graph version, a placeholder's shape with no axes also stood for an unknown one.
const FIRST_VERSION_WITH_SCALARS: i32 = 22;
/// The index that stands for a node's completion.
const CONTROL: c_int = -1;

/// A node of the imported graph, and an output's index or [`CONTROL`].
type Source = (String, c_int);

#[derive(Default)]
pub struct TF_ImportGraphDefOptions {
    prefix: String,
    default_device: String,
    uniquify_names: bool,
    uniquify_prefix: bool,
    replacements: BTreeMap<Source, TF_Output>,
    controls: Vec<*const TF_Operation>,
    outputs: Vec<Source>,
    operations: Vec<String>,
}

pub struct TF_ImportGraphDefResults {
    outputs: Vec<TF_Output>,
    operations: Vec<*mut TF_Operation>,
    /// The replacements that named nothing: their names, pointers to those, and their indices.
    unused: (Vec<CString>, Vec<*const c_char>, Vec<c_int>),
}

fn source_of(input: &str) -> Source {
    match input.strip_prefix('^') {
        Some(node) => (node.into(), CONTROL),
        None => {
            let Endpoint { node, port } = input.into();
            (node, c_int::try_from(port).unwrap_or(c_int::MAX))
        }
    }
}

fn spelt(node: &str, index: c_int) -> String {
    match index {
        CONTROL => format!("^{node}"),
        0 => node.into(),
        _ => format!("{node}:{index}"),
    }
}

/// What an import does to each node.
struct Renaming<'a> {
    prefix: String,
    names: FxHashMap<String, String>,
    /// As inputs of the graph spell them.
    replacements: BTreeMap<&'a Source, String>,
    controls: Vec<String>,
    used: FxHashSet<Source>,
}

impl Renaming<'_> {
    fn renamed(&self, node: &str) -> Result<&str> {
        Ok(self
            .names
            .get(node)
            .ok_or_else(|| error!(InvalidArgument, "the imported graph has no node named {node}"))?)
    }

    fn apply(&mut self, node: &mut NodeDef) -> Result<()> {
        node.name = self.renamed(&node.name)?.into();
        let mut follows_imported = false;
        for input in &mut node.input {
            let source = source_of(input);
            if let Some(replacement) = self.replacements.get(&source) {
                input.clone_from(replacement);
                self.used.insert(source);
            } else {
                (*input, follows_imported) = (spelt(self.renamed(&source.0)?, source.1), true);
            }
        }
        node.input.extend(self.controls.iter().filter(|_| !follows_imported).cloned());
        for (name, attr) in &mut node.attr {
            match (&name[..], &mut attr.value) {
                ("frame_name", Some(Value::S(frame))) => *frame = [self.prefix.as_bytes(), frame].concat(),
                ("_class", Some(Value::List(list))) => {
                    list.s.iter_mut().for_each(|entry| self.rename_after("loc:@", entry))
                }
                (RECOMPUTED, Some(Value::List(list))) => {
                    list.s.iter_mut().for_each(|entry| self.rename_after("", entry))
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn rename_after(&self, mark: &str, entry: &mut Vec<u8>) {
        let source = str::from_utf8(entry).ok().and_then(|text| text.strip_prefix(mark)).map(source_of);
        if let Some(name) = source.and_then(|(node, index)| Some(spelt(self.names.get(&node)?, index))) {
            *entry = format!("{mark}{name}").into();
        }
    }
}

impl Graph {
    fn renaming<'a>(&self, nodes: &[NodeDef], options: &'a TF_ImportGraphDefOptions) -> Result<Renaming<'a>> {
        let prefix = match options.prefix.trim_end_matches('/') {
            "" => String::new(),
            prefix => free_name(prefix, |name| options.uniquify_prefix && self.uses_prefix(name)) + "/",
        };
        let mut names =
            FxHashMap::from_iter(nodes.iter().map(|node| (node.name.clone(), format!("{prefix}{}", node.name))));
        if options.uniquify_names && prefix.is_empty() {
            let scopes = |name: &String| {
                Vec::from_iter(name.match_indices('/').map(|(end, _)| name[..end].to_owned()).chain([name.clone()]))
            };
            let held = FxHashSet::from_iter(self.positions.keys().flat_map(scopes));
            let mut taken = FxHashSet::from_iter(names.keys().flat_map(scopes).chain(held.iter().cloned()));
            for node in nodes.iter().filter(|node| held.contains(&node.name)) {
                let name = free_name(&node.name, |name| taken.contains(name));
                taken.insert(name.clone());
                names.insert(node.name.clone(), name);
            }
        }
        let control =
            |&operation: &*const TF_Operation| Ok(spelt(&self[self.position_of(operation)?].node.name, CONTROL));
        let replacement = |(source, &target): (&'a Source, &TF_Output)| match source.1 {
            CONTROL => Ok((source, control(&target.oper.cast_const())?)),
            _ => Ok((source, self.name_of(self.port(target)?).into())),
        };
        Ok(Renaming {
            prefix,
            names,
            replacements: options.replacements.iter().map(replacement).collect::<Result<_>>()?,
            controls: options.controls.iter().map(control).collect::<Result<_>>()?,
            used: FxHashSet::default(),
        })
    }

    pub fn import(&mut self, stored: GraphDef, options: &TF_ImportGraphDefOptions) -> Result<TF_ImportGraphDefResults> {
        let GraphDef { node: mut nodes, library, versions } = stored;
        let version = versions.map_or(0, |versions| versions.producer);
        let mut renaming = self.renaming(&nodes, options)?;
        for node in &mut nodes {
            renaming.apply(node)?;
            if node.device.is_empty() {
                node.device.clone_from(&options.default_device);
            }
            let is_scalar = matches!(node.attr_value("shape"), Some(Value::Shape(shape)) if shape.dim.is_empty());
            if node.op == "Placeholder" && is_scalar && version < FIRST_VERSION_WITH_SCALARS {
                node.attr.remove("shape");
            }
        }
        let returned = |source: &Source| match renaming.replacements.get(source) {
            Some(replacement) => Ok(replacement.clone()),
            None => Ok(spelt(renaming.renamed(&source.0)?, source.1.max(0))),
        };
        let outputs = options.outputs.iter().map(returned).collect::<Result<Vec<String>>>()?;
        let operations = options.operations.iter().map(|node| renaming.renamed(node)).collect::<Result<Vec<_>>>()?;

        library.into_iter().try_for_each(|library| self.functions.add_all(library))?;
        self.add(nodes, false)?;
        self.producer = Some(version.clamp(FIRST_VERSION_WITH_SCALARS, self.producer.unwrap_or(PRODUCER)));

        let exists = |(node, index): &Source| {
            let found = renaming.renamed(node).and_then(|name| self.find(name));
            found.is_ok_and(|Port(position, _)| *index < self[position].outputs.len() as c_int)
        };
        let unused = options.replacements.keys().filter(|source| !renaming.used.contains(*source) && !exists(source));
        let (names, indices): (Vec<_>, _) = unused.map(|(node, index)| (c_string(node), *index)).unzip();
        let (pointers, handle) = (names.iter().map(|name| name.as_ptr()).collect(), |name: &str| {
            self.find(name).map(|port| self.handle(port))
        });
        let checked = |name: &String| handle(name).and_then(|tensor| self.port(tensor).map(|_| tensor));
        Ok(TF_ImportGraphDefResults {
            outputs: outputs.iter().map(checked).collect::<Result<_>>()?,
            operations: operations.iter().map(|name| Ok(handle(name)?.oper)).collect::<Result<_>>()?,
            unused: (names, pointers, indices),
        })
    }
}

fn import(
    graph: Option<&TF_Graph>,
    stored: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
) -> Result<TF_ImportGraphDefResults> {
    given(graph, "graph")?
        .lock()
        .import(buffer::read(stored, "GraphDef")?, options.unwrap_or(&TF_ImportGraphDefOptions::default()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewImportGraphDefOptions() -> Box<TF_ImportGraphDefOptions> {
    Box::default()
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteImportGraphDefOptions(options: Option<Box<TF_ImportGraphDefOptions>>) {
    drop(options);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetPrefix(options: &mut TF_ImportGraphDefOptions, prefix: Text) {
    options.prefix = prefix.read().into();
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetDefaultDevice(options: &mut TF_ImportGraphDefOptions, device: Text) {
    options.default_device = device.read().into();
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetUniquifyNames(options: &mut TF_ImportGraphDefOptions, is_on: c_uchar) {
    options.uniquify_names = is_on != 0;
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetUniquifyPrefix(options: &mut TF_ImportGraphDefOptions, is_on: c_uchar) {
    options.uniquify_prefix = is_on != 0;
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsAddInputMapping(
    options: &mut TF_ImportGraphDefOptions,
    node: Text,
    index: c_int,
    replacement: TF_Output,
) {
    options.replacements.insert((node.read().into(), index), replacement);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsRemapControlDependency(
    options: &mut TF_ImportGraphDefOptions,
    node: Text,
    replacement: *mut TF_Operation,
) {
    options.replacements.insert((node.read().into(), CONTROL), TF_Output { oper: replacement, index: CONTROL });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsAddControlDependency(
    options: &mut TF_ImportGraphDefOptions,
    operation: *const TF_Operation,
) {
    options.controls.push(operation);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsAddReturnOutput(
    options: &mut TF_ImportGraphDefOptions,
    node: Text,
    index: c_int,
) {
    options.outputs.push((node.read().into(), index));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsNumReturnOutputs(options: &TF_ImportGraphDefOptions) -> c_int {
    options.outputs.len() as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsAddReturnOperation(options: &mut TF_ImportGraphDefOptions, node: Text) {
    options.operations.push(node.read().into());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsNumReturnOperations(options: &TF_ImportGraphDefOptions) -> c_int {
    options.operations.len() as c_int
}

/// The imported graph's own ops may touch no file.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphImportGraphDef(
    graph: Option<&TF_Graph>,
    stored: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    status: Option<&mut TF_Status>,
) {
    report(status, || import(graph, stored, options).map(drop));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GraphImportGraphDefWithResults(
    graph: Option<&TF_Graph>,
    stored: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    status: Option<&mut TF_Status>,
) -> Option<Box<TF_ImportGraphDefResults>> {
    report(status, || Ok(Some(import(graph, stored, options)?.into())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphImportGraphDefWithReturnOutputs(
    graph: Option<&TF_Graph>,
    stored: Option<&TF_Buffer>,
    options: Option<&TF_ImportGraphDefOptions>,
    outputs: *mut TF_Output,
    count: c_int,
    status: Option<&mut TF_Status>,
) {
    report(status, || {
        let wanted = options.map_or(0, |options| options.outputs.len());
        ensure!(wanted as c_int == count, "the options ask for {wanted} outputs, not {count}");
        // SAFETY: the caller gives this much room.
        import(graph, stored, options).map(|results| unsafe { fill(outputs, count, results.outputs) })
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsReturnOutputs(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    outputs: &mut *mut TF_Output,
) {
    (*count, *outputs) = (results.outputs.len() as c_int, results.outputs.as_mut_ptr());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsReturnOperations(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    operations: &mut *mut *mut TF_Operation,
) {
    (*count, *operations) = (results.operations.len() as c_int, results.operations.as_mut_ptr());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    nodes: &mut *mut *const c_char,
    indices: &mut *mut c_int,
) {
    let (_, pointers, numbers) = &mut results.unused;
    (*count, *nodes, *indices) = (pointers.len() as c_int, pointers.as_mut_ptr(), numbers.as_mut_ptr());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeleteImportGraphDefResults(results: Option<Box<TF_ImportGraphDefResults>>) {
    drop(results);
}
