//! Tensor maps: values, like lists, of which a changed copy shares most of its memory.

use std::sync::Arc;

use ringstep_format::proto::{Message, TensorProto};
use ringstep_tensor::{Result, Tensor, ensure, error};

use crate::Kernel::Host;
use crate::Lowering;
use crate::registry::Registry;

/// Each key and its value, by the key's serialized form.
type Map = rpds::RedBlackTreeMapSync<Vec<u8>, [Tensor; 2]>;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op("EmptyTensorMap() -> (handle: variant)", |cx| output(cx, Map::new_sync()));
    op("TensorMapSize(input_handle: variant) -> (size: int32)", |cx| {
        map(cx).and_then(|map| cx.output_constant((map.size() as i32).into()))
    });
    op("TensorMapHasKey(input_handle: variant, key: key_dtype) -> (has_key: bool) {key_dtype: type}", |cx| {
        let has_key = map(cx)?.contains_key(&key(cx)?);
        cx.output_constant(has_key.into())
    });
    op(
        "TensorMapInsert(input_handle: variant, key: key_dtype, value: value_dtype) -> (output_handle: variant) \
         {key_dtype: type, value_dtype: type}",
        |cx| {
            let changed = map(cx)?.insert(key(cx)?, [cx.known(1)?, cx.opaque(2)?]);
            output(cx, changed)
        },
    );
    op(
        "TensorMapLookup(input_handle: variant, key: key_dtype) -> (value: value_dtype) {key_dtype: type, \
         value_dtype: type}",
        |cx| value(cx).and_then(|value| cx.output_constant(value)),
    );
    op(
        "TensorMapErase(input_handle: variant, key: key_dtype) -> (output_handle: variant) {key_dtype: type, \
         value_dtype: type}",
        |cx| {
            value(cx)?;
            let changed = map(cx)?.remove(&key(cx)?);
            output(cx, changed)
        },
    );
    op("TensorMapStackKeys(input_handle: variant) -> (keys: key_dtype) {key_dtype: type}", |cx| {
        let rows = Vec::from_iter(map(cx)?.values().map(|[key, _]| key.reshape([&[1], &key.shape()[..]].concat())));
        ensure!(!rows.is_empty(), "the map is empty");
        cx.output_constant(Tensor::concat_rows(&rows.into_iter().collect::<Result<Vec<_>>>()?)?)
    });
}

fn map(cx: &mut Lowering) -> Result<Map> {
    cx.opaque(0)?.object().cloned().ok_or_else(|| error!(InvalidArgument, "expected a tensor map"))
}

fn key(cx: &mut Lowering) -> Result<Vec<u8>> {
    Ok(TensorProto::from_tensor(&cx.known(1)?).encode_to_vec())
}

fn value(cx: &mut Lowering) -> Result<Tensor> {
    let (shown, found) = (cx.known(1)?, map(cx)?.get(&key(cx)?).map(|[_, value]| value.clone()));
    found.ok_or_else(|| error!(InvalidArgument, "the map has no key {}", shown.summary(8)))
}

fn output(cx: &mut Lowering, map: Map) -> Result<()> {
    cx.output_constant(Tensor::variant(Arc::new(map)))
}
