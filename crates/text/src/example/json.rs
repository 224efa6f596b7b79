//! Examples in the JSON form of protocol buffers.

use std::str::FromStr;

use ringstep_format::proto::{BytesList, Example, Feature, FeatureKind, Features, FloatList, Int64List, Message};
use ringstep_tensor::{Context, Element, Result, bail, ensure, error};
use serde_json::{Map, Value};

use crate::{codec, numbers, quoted};

/// The serialized form of an example.
pub fn from_json(text: &[u8]) -> Result<Vec<u8>> {
    let convert = || -> Result<_> {
        let json: Value = serde_json::from_slice(text).map_err(|cause| error!(InvalidArgument, "{cause}"))?;
        let features = only(&json, "features")?.map(|features| -> Result<_> {
            let named = only(features, "feature")?.map(object).transpose()?.into_iter().flatten();
            Ok(Features {
                feature: named.map(|(name, json)| Ok((name.clone(), feature(json)?))).collect::<Result<_>>()?,
            })
        });
        Ok(Example { features: features.transpose()? }.encode_to_vec())
    };
    convert().context(|| format!("{} is not an example in JSON", quoted(text)))
}

fn object(json: &Value) -> Result<&Map<String, Value>> {
    json.as_object().ok_or_else(|| error!(InvalidArgument, "an object is expected"))
}

/// The value of the only field that a message may have.
fn only<'a>(json: &'a Value, name: &str) -> Result<Option<&'a Value>> {
    ensure!(object(json)?.keys().all(|key| key == name), "only the field `{name}` is expected");
    Ok(json.get(name).filter(|value| !value.is_null()))
}

fn feature(json: &Value) -> Result<Feature> {
    ensure!(object(json)?.len() <= 1, "a feature has only one list");
    let Some((kind, list)) = object(json)?.iter().next() else { return Ok(Feature::default()) };
    let kind = match &kind[..] {
        "bytesList" | "bytes_list" => FeatureKind::BytesList(BytesList { value: values(list, bytes)? }),
        "floatList" | "float_list" => FeatureKind::FloatList(FloatList { value: values(list, number)? }),
        "int64List" | "int64_list" => FeatureKind::Int64List(Int64List { value: values(list, number)? }),
        _ => bail!(InvalidArgument, "`{kind}` is no kind of list"),
    };
    Ok(Feature { kind: Some(kind) })
}

fn values<T>(list: &Value, convert: fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    match only(list, "value")? {
        None => Ok(Vec::new()),
        Some(Value::Array(values)) => values.iter().map(convert).collect(),
        Some(single) => Ok(vec![convert(single)?]),
    }
}

/// A number may be in quotes.
fn number<T: Element + FromStr>(json: &Value) -> Result<T> {
    numbers::parse(json.as_str().map_or_else(|| json.to_string(), String::from).as_bytes())
}

/// Either alphabet of base64 may be used.
fn bytes(json: &Value) -> Result<ringstep_format::proto::Bytes> {
    let text = json.as_str().ok_or_else(|| error!(InvalidArgument, "{json} is not a string"))?;
    codec::from_base64(text.replace('+', "-").replace('/', "_").as_bytes()).map(Into::into)
}
