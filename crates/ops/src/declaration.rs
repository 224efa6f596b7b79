//! Signatures of ops and functions, and the notation that ops are declared in:
//!
//! ```text
//! Split(split_dim: int32, value: T) -> (output: num_split*T) {num_split: int, T: type}
//! ```
//!
//! An argument's type is a dtype, a `type` or `list(type)` attribute, or `N*` one of the first two, and `ref `
//! before it marks a reference. An attribute may end in `= default`, written as in Python, with `?` for an
//! unknown shape.

use ringstep_format::proto;
use ringstep_tensor::{Context, DType, PartialShape, Result, bail, ensure, error};

use crate::{Attr, Attrs, FunctionRef};

/// The most tensors in one list argument.
const MAX_LIST: usize = 1 << 20;

/// Where an argument's dtype comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ArgType {
    /// The declaration.
    Fixed(DType),
    /// A `type` attribute.
    Attr(String),
    /// A `list(type)` attribute, with one tensor per entry.
    List(String),
}

/// One input or output argument: a tensor, or a list of them.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct ArgDef {
    pub name: String,
    pub ty: ArgType,
    /// The `int` attribute that holds the length of a list of one dtype.
    pub length: Option<String>,
    pub is_ref: bool,
}

/// The kinds of attribute values.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum AttrKind { Int, Float, Bool, String, Type, Shape, Tensor, Func }

/// One declared attribute.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct AttrDef {
    pub name: String,
    pub kind: AttrKind,
    pub is_list: bool,
    pub default: Option<Attr>,
}

/// The arguments and attributes of an op or a function.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct OpSignature {
    pub name: String,
    pub inputs: Vec<ArgDef>,
    pub outputs: Vec<ArgDef>,
    pub attrs: Vec<AttrDef>,
}

impl ArgDef {
    pub(crate) fn new(name: impl Into<String>, ty: ArgType) -> Self {
        Self { name: name.into(), ty, length: None, is_ref: false }
    }

    /// The dtype of each tensor of this argument.
    pub fn dtypes(&self, attrs: &Attrs) -> Result<Vec<DType>> {
        let dtype = match &self.ty {
            ArgType::Fixed(dtype) => *dtype,
            ArgType::Attr(name) => attrs.get(name)?,
            ArgType::List(name) => return attrs.get(name),
        };
        let length = self.length.as_ref().map_or(Ok(1), |name| attrs.get::<usize>(name))?;
        ensure!(length <= MAX_LIST, "a list of {length} tensors is beyond the limit of {MAX_LIST}");
        Ok(vec![dtype; length])
    }

    /// Whether the argument holds any number of tensors.
    pub fn is_list(&self) -> bool {
        self.length.is_some() || matches!(self.ty, ArgType::List(_))
    }

    fn from_proto(arg: &proto::ArgDef) -> Result<Self> {
        let given = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
        let ty = match (given(&arg.type_attr), given(&arg.type_list_attr)) {
            (Some(name), _) => ArgType::Attr(name),
            (_, Some(name)) => ArgType::List(name),
            _ => ArgType::Fixed(proto::carried_dtype(arg.r#type)?),
        };
        Ok(Self { name: arg.name.clone(), ty, length: given(&arg.number_attr), is_ref: arg.is_ref })
    }

    fn parse(text: &str, attrs: &[AttrDef]) -> Option<Self> {
        let (name, ty) = text.split_once(": ")?;
        let (is_ref, ty) = ty.strip_prefix("ref ").map_or((false, ty), |rest| (true, rest));
        let (length, ty) = ty.split_once('*').map_or((None, ty), |(length, rest)| (Some(length.into()), rest));
        let ty = match attrs.iter().find(|attr| attr.name == ty) {
            Some(attr) if attr.is_list => ArgType::List(ty.into()),
            Some(_) => ArgType::Attr(ty.into()),
            None => ArgType::Fixed(DType::from_name(ty)?),
        };
        Some(Self { name: name.into(), ty, length, is_ref })
    }
}

impl AttrKind {
    /// The kind that TensorFlow calls so, and whether it is a list of them.
    fn parse(text: &str) -> Option<(Self, bool)> {
        use AttrKind::*;
        let element = enclosed(text, "list(", ")");
        let named = |kind: &Self| format!("{kind:?}").eq_ignore_ascii_case(element.unwrap_or(text));
        Some(([Int, Float, Bool, String, Type, Shape, Tensor, Func].into_iter().find(named)?, element.is_some()))
    }

    fn of(attr: &Attr) -> Option<Self> {
        Some(match attr {
            Attr::Int(_) => Self::Int,
            Attr::Float(_) => Self::Float,
            Attr::Bool(_) => Self::Bool,
            Attr::String(_) => Self::String,
            Attr::Type(_) => Self::Type,
            Attr::Shape(_) => Self::Shape,
            Attr::Tensor(_) => Self::Tensor,
            Attr::Function(_) => Self::Func,
            Attr::List(_) => return None,
        })
    }

    fn parse_value(self, text: &str) -> Option<Attr> {
        Some(match self {
            Self::Int => Attr::Int(text.parse().ok()?),
            Self::Float => Attr::Float(text.parse().ok()?),
            Self::Bool => Attr::Bool(text.to_lowercase().parse().ok()?),
            Self::String => enclosed(text, "'", "'")?.replace("\\n", "\n")[..].into(),
            Self::Type => DType::from_name(text)?.into(),
            Self::Shape if text == "?" => PartialShape(None).into(),
            Self::Shape => {
                PartialShape(Some(items(enclosed(text, "[", "]")?).map(|size| size.parse().ok()).collect())).into()
            }
            Self::Func => FunctionRef::named(enclosed(text, "'", "'")?).into(),
            Self::Tensor => return None,
        })
    }
}

impl AttrDef {
    fn admits(&self, attr: &Attr) -> bool {
        match attr {
            Attr::List(items) => self.is_list && items.iter().all(|item| AttrKind::of(item) == Some(self.kind)),
            single => !self.is_list && AttrKind::of(single) == Some(self.kind),
        }
    }

    fn from_proto(attr: &proto::AttrDef) -> Result<Self> {
        let unknown = || error!(InvalidArgument, "the attribute {} has the unknown kind {}", attr.name, attr.r#type);
        let (kind, is_list) = AttrKind::parse(&attr.r#type).ok_or_else(unknown)?;
        let default =
            attr.default_value.as_ref().map(|value| Attr::from_proto(value, &Attrs::default())).transpose()?;
        Ok(Self { name: attr.name.clone(), kind, is_list, default })
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once(": ")?;
        let (kind, default) = rest.split_once(" = ").map_or((rest, None), |(kind, default)| (kind, Some(default)));
        let (kind, is_list) = AttrKind::parse(kind)?;
        let default = match default {
            None => None,
            Some(list) if is_list => Some(Attr::List(
                items(enclosed(list, "[", "]")?).map(|item| kind.parse_value(item)).collect::<Option<_>>()?,
            )),
            Some(value) => Some(kind.parse_value(value)?),
        };
        Some(Self { name: name.into(), kind, is_list, default })
    }
}

fn enclosed<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    text.trim().strip_prefix(open)?.strip_suffix(close)
}

/// Splits at the commas that are outside brackets and quotes.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quoted) = (0, false);
    let separates = move |letter| {
        match letter {
            '\'' => quoted = !quoted,
            '[' if !quoted => depth += 1,
            ']' if !quoted => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0 && !quoted
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}

impl OpSignature {
    /// Reads the declaration notation.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let (inputs, rest) = rest.split_once(')')?;
        let (outputs, rest) = rest.trim().strip_prefix("-> (").map_or(Some(("", rest)), |rest| rest.split_once(')'))?;
        let attrs = if rest.trim().is_empty() { "" } else { enclosed(rest, "{", "}")? };
        let attrs: Vec<_> = items(attrs).map(AttrDef::parse).collect::<Option<_>>()?;
        let args = |text| items(text).map(|arg| ArgDef::parse(arg, &attrs)).collect::<Option<Vec<_>>>();
        Some(Self { name: name.into(), inputs: args(inputs)?, outputs: args(outputs)?, attrs })
    }

    /// Converts a stored signature.
    pub fn from_proto(op: &proto::OpDef) -> Result<Self> {
        let args = |args: &[proto::ArgDef]| args.iter().map(ArgDef::from_proto).collect::<Result<Vec<_>>>();
        let attrs = op.attr.iter().map(AttrDef::from_proto).collect::<Result<_>>()?;
        Ok(Self { name: op.name.clone(), inputs: args(&op.input_arg)?, outputs: args(&op.output_arg)?, attrs })
    }

    /// The stored form.
    pub fn to_proto(&self) -> proto::OpDef {
        let arg = |arg: &ArgDef| {
            let (name, number_attr) = (arg.name.clone(), arg.length.clone().unwrap_or_default());
            let stored = proto::ArgDef { name, number_attr, is_ref: arg.is_ref, ..proto::ArgDef::default() };
            match arg.ty.clone() {
                ArgType::Fixed(dtype) => proto::ArgDef { r#type: dtype as i32, ..stored },
                ArgType::Attr(type_attr) => proto::ArgDef { type_attr, ..stored },
                ArgType::List(type_list_attr) => proto::ArgDef { type_list_attr, ..stored },
            }
        };
        let attr = |attr: &AttrDef| {
            let kind = format!("{:?}", attr.kind).to_lowercase();
            let r#type = if attr.is_list { format!("list({kind})") } else { kind };
            let default_value = attr.default.as_ref().map(Attr::to_proto);
            proto::AttrDef { name: attr.name.clone(), r#type, default_value, ..proto::AttrDef::default() }
        };
        let [input_arg, output_arg] = [&self.inputs, &self.outputs].map(|args| args.iter().map(arg).collect());
        let attr = self.attrs.iter().map(attr).collect();
        proto::OpDef { name: self.name.clone(), input_arg, output_arg, attr, ..proto::OpDef::default() }
    }

    pub(crate) fn add_defaults(&self, attrs: &mut Attrs) {
        for declared in &self.attrs {
            if let (None, Some(default)) = (attrs.find(&declared.name), &declared.default) {
                attrs.set(&declared.name, default.clone());
            }
        }
    }

    /// Adds defaults, and checks that every declared attribute is there and of its kind.
    pub fn complete(&self, attrs: &mut Attrs) -> Result<()> {
        for declared in &self.attrs {
            match (attrs.find(&declared.name), &declared.default) {
                (Some(attr), _) => ensure!(declared.admits(attr), "the attribute {} cannot be {attr:?}", declared.name),
                (None, Some(default)) => attrs.set(&declared.name, default.clone()),
                (None, None) => bail!(NotFound, "the attribute {} has no value", declared.name),
            }
        }
        Ok(())
    }

    /// Sets the type and length attributes that inputs of these dtypes imply, unless they are set already.
    pub fn infer(&self, attrs: &mut Attrs, mut inputs: &[DType]) -> Result<()> {
        let known_length = |arg: &ArgDef, attrs: &Attrs| match (&arg.length, &arg.ty) {
            (Some(name), _) => attrs.get::<usize>(name).ok(),
            (_, ArgType::List(name)) => attrs.get::<Vec<DType>>(name).ok().map(|dtypes| dtypes.len()),
            _ => Some(1),
        };
        // The lists of unknown length share what the other arguments leave over.
        let known: Vec<_> = self.inputs.iter().filter_map(|arg| known_length(arg, attrs)).collect();
        let spare = inputs.len().saturating_sub(known.iter().fold(0, |sum, &length| length.saturating_add(sum)));
        let each = spare.checked_div(self.inputs.len() - known.len()).unwrap_or(0);
        for arg in &self.inputs {
            let Some((own, rest)) = inputs.split_at_checked(known_length(arg, attrs).unwrap_or(each)) else {
                bail!(InvalidArgument, "the input {} is missing", arg.name);
            };
            let implied = match &arg.ty {
                ArgType::Attr(name) => own.first().map(|&dtype| (name, Attr::from(dtype))),
                ArgType::List(name) => Some((name, own.to_vec().into())),
                ArgType::Fixed(_) => None,
            };
            for (name, value) in
                implied.into_iter().chain(arg.length.iter().map(|name| (name, Attr::Int(own.len() as i64))))
            {
                if attrs.find(name).is_none() {
                    attrs.set(name, value);
                }
            }
            inputs = rest;
        }
        Ok(())
    }

    /// Refuses attributes that are not declared. Those that start with `_` are annotations.
    pub fn refuse_unknown(&self, attrs: &Attrs) -> Result<()> {
        let is_known = |name: &str| name.starts_with('_') || self.attrs.iter().any(|declared| declared.name == name);
        match attrs.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => bail!(Unimplemented, "the attribute {name} is not supported"),
            None => Ok(()),
        }
    }

    /// The dtype of every input tensor.
    pub fn input_dtypes(&self, attrs: &Attrs) -> Result<Vec<DType>> {
        flatten(&self.inputs, attrs)
    }

    /// The dtype of every output tensor.
    pub fn output_dtypes(&self, attrs: &Attrs) -> Result<Vec<DType>> {
        flatten(&self.outputs, attrs)
    }
}

fn flatten(args: &[ArgDef], attrs: &Attrs) -> Result<Vec<DType>> {
    let lists = args.iter().map(|arg| arg.dtypes(attrs).context(|| format!("argument {}", arg.name)));
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}
