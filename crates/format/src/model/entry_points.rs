//! What a meta graph says about how to call it: signatures, the init op and its assets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringstep_tensor::{Context, DType, PartialShape, Result, bail, error};

use super::companions::inside;
use super::restore::{Nodes, split_reference};
use crate::proto::attr_value::Value;
use crate::proto::collection_def::Kind;
use crate::proto::tensor_info::Encoding;
use crate::proto::{AssetFileDef, GraphDef, Message, MetaGraphDef, TensorInfo};

const INIT_OP_KEY: &str = "__saved_model_init_op";
const TRAIN_OP_KEY: &str = "__saved_model_train_op";

/// One way to call a model. Both lists are sorted by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// What the caller feeds.
    pub inputs: Vec<TensorSpec>,
    /// What the caller gets.
    pub outputs: Vec<TensorSpec>,
}

/// An input or output. A sparse or ragged one appears as its parts, such as `name/values` or `name/0`.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorSpec {
    /// The name that callers use.
    pub name: String,
    /// The tensor in the graph, as `node:0`.
    pub tensor: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape, as far as the file says.
    pub shape: PartialShape,
}

/// A file that ships with a model, such as a vocabulary.
#[derive(Clone, Debug, PartialEq)]
pub struct Asset {
    /// The string tensor that takes the file's path, as `node:0`.
    pub tensor: String,
    /// Where the file is, within the model's `assets` folder.
    pub path: PathBuf,
}

pub fn collection<'a>(meta: &'a MetaGraphDef, key: &str) -> Option<&'a Kind> {
    meta.collection_def.get(key)?.kind.as_ref()
}

fn tensor_name(info: &TensorInfo) -> Option<&str> {
    match &info.encoding {
        Some(Encoding::Name(name)) => Some(name),
        _ => None,
    }
}

fn with_output_number(tensor: &str) -> String {
    let (node, output) = split_reference(tensor);
    format!("{node}:{output}")
}

pub fn init_op(meta: &MetaGraphDef) -> Option<String> {
    let from_signature = || tensor_name(meta.signature_def.get(INIT_OP_KEY)?.outputs.get(INIT_OP_KEY)?);
    let from_collection = |key| match collection(meta, key)? {
        Kind::NodeList(nodes) => nodes.value.first().map(String::as_str),
        _ => None,
    };
    let name = from_signature().or(from_collection("saved_model_main_op")).or(from_collection("legacy_init_op"))?;
    Some(split_reference(name).0.to_owned())
}

pub fn assets(meta: &MetaGraphDef, folder: &Path) -> Result<Vec<Asset>> {
    let files = match collection(meta, "saved_model_assets") {
        Some(Kind::AnyList(list)) if meta.asset_file_def.is_empty() => {
            let decoded: Result<_, _> = list.value.iter().map(|any| AssetFileDef::decode(&any.value[..])).collect();
            decoded.map_err(|cause| error!(DataLoss, "an asset's record is corrupt: {cause}"))?
        }
        _ => meta.asset_file_def.clone(),
    };
    let asset = |file: &AssetFileDef| {
        let tensor = file.tensor_info.as_ref().and_then(tensor_name);
        let tensor = tensor.ok_or_else(|| error!(DataLoss, "the asset `{}` names no tensor", file.filename))?;
        Ok(Asset { tensor: with_output_number(tensor), path: folder.join(inside("assets", &file.filename)?) })
    };
    files.iter().map(asset).collect()
}

pub fn signatures(meta: &MetaGraphDef, graph: &GraphDef, nodes: &Nodes) -> Result<BTreeMap<String, Signature>> {
    let reader = SpecReader { nodes, has_scalar_shapes: graph.has_scalar_shapes() };
    let mut signatures = BTreeMap::new();
    for (key, def) in meta.signature_def.iter().filter(|(key, _)| *key != INIT_OP_KEY && *key != TRAIN_OP_KEY) {
        let specs = |infos| reader.specs(infos).context(|| format!("signature `{key}`"));
        signatures.insert(key.clone(), Signature { inputs: specs(&def.inputs)?, outputs: specs(&def.outputs)? });
    }
    Ok(signatures)
}

struct SpecReader<'a> {
    nodes: &'a Nodes<'a>,
    has_scalar_shapes: bool,
}

impl SpecReader<'_> {
    fn specs(&self, infos: &BTreeMap<String, TensorInfo>) -> Result<Vec<TensorSpec>> {
        let mut specs = Vec::new();
        for (name, info) in infos {
            self.append(name.clone(), info, &mut specs).context(|| format!("`{name}`"))?;
        }
        specs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(specs)
    }

    fn append(&self, name: String, info: &TensorInfo, specs: &mut Vec<TensorSpec>) -> Result<()> {
        match &info.encoding {
            Some(Encoding::Name(tensor)) => {
                let shape = info.tensor_shape.as_ref().filter(|shape| self.has_scalar_shapes || !shape.dim.is_empty());
                let shape = shape.map_or(Ok(PartialShape(None)), |shape| shape.to_partial())?;
                specs.push(self.spec(name, tensor, info.dtype, shape)?);
            }
            Some(Encoding::CooSparse(sparse)) => {
                for (part, tensor, dtype, rank) in [
                    ("indices", &sparse.indices_tensor_name, DType::I64 as i32, 2),
                    ("values", &sparse.values_tensor_name, info.dtype, 1),
                    ("dense_shape", &sparse.dense_shape_tensor_name, DType::I64 as i32, 1),
                ] {
                    specs.push(self.spec(
                        format!("{name}/{part}"),
                        tensor,
                        dtype,
                        PartialShape(Some(vec![None; rank])),
                    )?);
                }
            }
            Some(Encoding::CompositeTensor(composite)) => {
                for (at, component) in composite.components.iter().enumerate() {
                    self.append(format!("{name}/{at}"), component, specs)?;
                }
            }
            None => bail!(DataLoss, "it names no tensor"),
        }
        Ok(())
    }

    fn spec(&self, name: String, tensor: &str, dtype: i32, shape: PartialShape) -> Result<TensorSpec> {
        let node = self.nodes.get(tensor).ok_or_else(|| error!(DataLoss, "the graph has no tensor `{tensor}`"))?;
        // A signature that was built by hand may leave the dtype to the node.
        let dtype = match (dtype, node.attr_value("dtype").or(node.attr_value("T"))) {
            (0, Some(&Value::Type(declared))) => declared,
            _ => dtype,
        };
        Ok(TensorSpec { name, tensor: with_output_number(tensor), dtype: DType::from_number(dtype)?, shape })
    }
}
