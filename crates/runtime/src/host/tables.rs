//! Making lookup tables, and the ops on them.

use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_ops::{Attrs, Instruction, Variable};
use ringstep_tensor::{Context, DType, PartialShape, Result, Shape, Tensor, bail, ensure, error};
use ringstep_text::table::{Buckets, Kind, RowType, Table, Vocabulary};
use rustc_hash::FxHashMap;

use crate::graph::Scope;

/// One device's tables that are not anonymous, by container and name.
#[derive(Default)]
pub(super) struct Tables(Mutex<FxHashMap<(String, String), Tensor>>);

impl Tables {
    /// The handle that a node gives. Without a shared name the table belongs to the node.
    pub fn handle(&self, op: &str, node: &Instruction, inputs: &[Tensor]) -> Result<Tensor> {
        let attrs = &*node.attrs;
        let make = || Ok::<_, ringstep_tensor::Error>(Tensor::resource(Arc::new(new_table(op, attrs, inputs)?)));
        if op.starts_with("Anonymous") {
            return make();
        }
        let name = Some(attrs.get::<String>("shared_name")?).filter(|name| !name.is_empty());
        let (key, mut named) =
            ((attrs.get("container")?, name.unwrap_or_else(|| node.site.origin.to_string())), self.0.lock());
        let handle = named.get(&key).cloned().map_or_else(make, Ok)?;
        let [keys, values] = Table::of(&handle)?.dtypes();
        let fits = [keys, values] == [attrs.get("key_dtype")?, attrs.get("value_dtype")?];
        ensure!(fits, "the table {} already maps {keys} to {values}", key.1);
        Ok(named.entry(key).or_insert(handle).clone())
    }
}

fn new_table(op: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Table> {
    let (mut keys, mut values) = (RowType::scalar(attrs.get("key_dtype")?), RowType::scalar(attrs.get("value_dtype")?));
    if let Ok(shape) = attrs.get::<PartialShape>("value_shape") {
        let known = shape.known().filter(|shape| shape.rank() <= 1);
        values.shape = known.ok_or_else(|| error!(InvalidArgument, "value_shape cannot be {shape}"))?;
    }
    let kind = match inputs.split_first() {
        Some((empty_key, deleted_key)) => {
            keys.shape = Shape::clone(empty_key.shape());
            let (count, max_load) = (attrs.get("initial_num_buckets")?, attrs.get("max_load_factor")?);
            Kind::Dense(Buckets::new(empty_key, deleted_key.first(), count, max_load)?)
        }
        None if op.contains("Mutable") => Kind::Mutable,
        None => Kind::Static { is_filled: false },
    };
    Table::new(keys, values, kind)
}

/// Runs an op whose first input is a table's handle.
pub(super) fn run(scope: &Scope, op: &str, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let table = Table::of(&inputs[0])?;
    let value = |input: &Tensor| input.object::<Variable>().map_or_else(|| Ok(input.clone()), Variable::read);
    let inputs = inputs[1..].iter().map(value).collect::<Result<Vec<_>>>()?;
    inputs.iter().try_for_each(Tensor::fetch)?;
    match (op.trim_start_matches("LookupTable").trim_end_matches("V2"), &inputs[..]) {
        ("Find", [keys, default]) => {
            return Ok(vec![table.find(keys, default, &|times, job| scope.context.share(times, job))?]);
        }
        ("Size", []) => return Ok(vec![(table.size() as i64).into()]),
        ("Export", []) => {
            let [keys, values] = table.dtypes();
            ensure!(
                [keys, values] == [attrs.get::<DType>("Tkeys")?, attrs.get("Tvalues")?],
                "the table maps {keys} to {values}"
            );
            return Ok(table.export()?.into());
        }
        ("Insert", [keys, values]) => table.insert(keys, values)?,
        ("Remove", [keys]) => table.remove(keys)?,
        ("Import", [keys, values]) => table.import(keys, values)?,
        (_, _) if !table.is_static() => bail!(InvalidArgument, "only a static table can be initialized"),
        ("InitializeTable", [keys, values]) => {
            ensure!(keys.shape().rank() == 1, "the keys must be a vector, not of shape {}", keys.shape());
            table.import(keys, values)?;
        }
        // Several initializers may share one table, whose name comes from its file.
        (_, [file]) if table.awaits_entries() => {
            let [keys, values] =
                vocabulary(attrs)?.read(&scope.read_file(file)?, table.dtypes()).context(|| file.summary(1))?;
            table.import(&keys, &values).context(|| file.summary(1))?;
        }
        _ => {}
    }
    Ok(Vec::new())
}

fn vocabulary(attrs: &Attrs) -> Result<Vocabulary> {
    let &[delimiter] = attrs.get::<String>("delimiter")?.as_bytes() else {
        bail!(InvalidArgument, "the delimiter must be one byte")
    };
    let fields = [attrs.get("key_index")?, attrs.get("value_index")?];
    Ok(Vocabulary {
        fields,
        delimiter,
        lines: attrs.get::<i64>("vocab_size")?.try_into().ok(),
        offset: attrs.get("offset")?,
    })
}
