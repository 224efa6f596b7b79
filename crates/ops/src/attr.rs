//! Attribute values.

use std::hash::{Hash, Hasher};

use ringstep_format::proto::attr_value::{ListValue, Value};
use ringstep_format::proto::{AttrValue, NameAttrList, TensorProto, TensorShapeProto, carried_dtype};
use ringstep_tensor::{Context, DType, PartialShape, Result, Tensor, bail, error};

/// The value of one attribute.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Attr {
    Int(i64),
    Float(f32),
    Bool(bool),
    String(Vec<u8>),
    Type(DType),
    Shape(PartialShape),
    Tensor(Tensor),
    Function(FunctionRef),
    List(Vec<Attr>),
}

/// A function or op, with the attributes to instantiate it with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct FunctionRef {
    pub name: String,
    pub attrs: Attrs,
}

impl FunctionRef {
    /// A reference without attributes.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), attrs: Attrs::default() }
    }

    fn from_proto(function: &NameAttrList, bindings: &Attrs) -> Result<Self> {
        Ok(Self { name: function.name.clone(), attrs: Attrs::from_proto(&function.attr, bindings)? })
    }
}

impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Shape(a), Self::Shape(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a == b,
            (Self::Function(a), Self::Function(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Bool(value) => value.hash(state),
            Self::String(value) => value.hash(state),
            Self::Type(value) => value.hash(state),
            Self::Shape(value) => value.hash(state),
            Self::Tensor(value) => value.hash(state),
            Self::Function(value) => value.hash(state),
            Self::List(value) => value.hash(state),
        }
    }
}

impl Attr {
    /// Converts a stored value. A placeholder takes its value from `bindings`.
    pub fn from_proto(attr: &AttrValue, bindings: &Attrs) -> Result<Self> {
        Ok(match attr.value.as_ref().ok_or_else(|| error!(InvalidArgument, "it has no value"))? {
            Value::I(value) => Self::Int(*value),
            Value::F(value) => Self::Float(*value),
            Value::B(value) => Self::Bool(*value),
            Value::S(value) => Self::String(value.clone()),
            Value::Type(number) => Self::Type(carried_dtype(*number)?),
            Value::Shape(shape) => Self::Shape(shape.to_partial()?),
            Value::Tensor(tensor) => Self::Tensor(tensor.to_tensor()?),
            Value::Func(function) => Self::Function(FunctionRef::from_proto(function, bindings)?),
            Value::Placeholder(name) => bindings.value(name)?.clone(),
            Value::List(list) => {
                let ListValue { s, i, f, b, r#type, shape, tensor, func } = &**list;
                Self::List(
                    (s.iter().cloned().map(Self::String))
                        .chain(i.iter().copied().map(Self::Int))
                        .chain(f.iter().copied().map(Self::Float))
                        .chain(b.iter().copied().map(Self::Bool))
                        .map(Ok)
                        .chain(r#type.iter().map(|&number| carried_dtype(number).map(Self::Type)))
                        .chain(shape.iter().map(|shape| shape.to_partial().map(Self::Shape)))
                        .chain(tensor.iter().map(|tensor| tensor.to_tensor().map(Self::Tensor)))
                        .chain(
                            func.iter().map(|function| FunctionRef::from_proto(function, bindings).map(Self::Function)),
                        )
                        .collect::<Result<_>>()?,
                )
            }
        })
    }
}

impl Attr {
    /// The stored form.
    pub fn to_proto(&self) -> AttrValue {
        let value = match self {
            Self::Int(value) => Value::I(*value),
            Self::Float(value) => Value::F(*value),
            Self::Bool(value) => Value::B(*value),
            Self::String(value) => Value::S(value.clone()),
            Self::Type(dtype) => Value::Type(*dtype as i32),
            Self::Shape(shape) => Value::Shape(TensorShapeProto::from_partial(shape)),
            Self::Tensor(tensor) => Value::Tensor(TensorProto::from_tensor(tensor).into()),
            Self::Function(FunctionRef { name, attrs }) => {
                Value::Func(NameAttrList { name: name.clone(), attr: attrs.to_proto() })
            }
            Self::List(items) => {
                let mut list = ListValue::default();
                for item in items.iter().filter_map(|item| item.to_proto().value) {
                    match item {
                        Value::I(value) => list.i.push(value),
                        Value::F(value) => list.f.push(value),
                        Value::B(value) => list.b.push(value),
                        Value::S(value) => list.s.push(value),
                        Value::Type(value) => list.r#type.push(value),
                        Value::Shape(value) => list.shape.push(value),
                        Value::Tensor(value) => list.tensor.push(*value),
                        Value::Func(value) => list.func.push(value),
                        Value::List(_) | Value::Placeholder(_) => {}
                    }
                }
                Value::List(list.into())
            }
        };
        AttrValue { value: Some(value) }
    }
}

/// A Rust type that an attribute can be read as.
pub trait FromAttr: Sized {
    /// The value, if the attribute is of this kind and in range.
    fn from_attr(attr: &Attr) -> Option<Self>;
}

macro_rules! conversions {
    ($($type:ty: $variant:ident),*) => {$(
        impl FromAttr for $type {
            fn from_attr(attr: &Attr) -> Option<Self> {
                if let Attr::$variant(value) = attr { Some(Clone::clone(value)) } else { None }
            }
        }

        impl From<$type> for Attr {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

conversions!(i64: Int, f32: Float, bool: Bool, DType: Type, PartialShape: Shape, Tensor: Tensor, FunctionRef: Function);

impl FromAttr for usize {
    fn from_attr(attr: &Attr) -> Option<Self> {
        i64::from_attr(attr)?.try_into().ok()
    }
}

impl FromAttr for f64 {
    fn from_attr(attr: &Attr) -> Option<Self> {
        f32::from_attr(attr).map(f64::from)
    }
}

impl FromAttr for String {
    fn from_attr(attr: &Attr) -> Option<Self> {
        if let Attr::String(bytes) = attr { Some(String::from_utf8_lossy(bytes).into_owned()) } else { None }
    }
}

impl<T: FromAttr> FromAttr for Vec<T> {
    fn from_attr(attr: &Attr) -> Option<Self> {
        if let Attr::List(items) = attr { items.iter().map(T::from_attr).collect() } else { None }
    }
}

impl<const RANK: usize> From<[usize; RANK]> for Attr {
    /// A shape.
    fn from(sizes: [usize; RANK]) -> Self {
        Self::Shape(PartialShape(Some(sizes.map(Some).into())))
    }
}

impl From<&str> for Attr {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// Attributes by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Vec<(String, Attr)>);

impl Attrs {
    /// Converts stored attributes. Placeholders take their values from `bindings`.
    pub fn from_proto<'a>(
        stored: impl IntoIterator<Item = (&'a String, &'a AttrValue)>,
        bindings: &Self,
    ) -> Result<Self> {
        // Shape annotations are the bulk of many graphs, and lowering finds every shape by itself.
        const ANNOTATIONS: [&str; 3] = ["_output_shapes", "_input_shapes", "_read_only_resource_inputs"];
        let mut attrs = Self::default();
        for (name, value) in stored.into_iter().filter(|(name, _)| !ANNOTATIONS.contains(&name.as_str())) {
            attrs.set(name, Attr::from_proto(value, bindings).context(|| format!("attribute {name}"))?);
        }
        Ok(attrs)
    }

    /// The stored form.
    pub fn to_proto(&self) -> std::collections::BTreeMap<String, AttrValue> {
        self.0.iter().map(|(name, value)| (name.clone(), value.to_proto())).collect()
    }

    /// Adds or replaces one attribute.
    pub fn set(&mut self, name: &str, value: impl Into<Attr>) {
        match self.0.binary_search_by(|(held, _)| held.as_str().cmp(name)) {
            Ok(index) => self.0[index].1 = value.into(),
            Err(index) => self.0.insert(index, (name.into(), value.into())),
        }
    }

    /// These attributes and one more.
    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        self.set(name, value);
        self
    }

    /// One attribute, if it is set.
    pub fn find(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(held, _)| held == name).map(|(_, value)| value)
    }

    fn value(&self, name: &str) -> Result<&Attr> {
        self.find(name).ok_or_else(|| error!(NotFound, "the attribute {name} has no value"))
    }

    /// One attribute as a Rust value.
    pub fn get<T: FromAttr>(&self, name: &str) -> Result<T> {
        let attr = self.value(name)?;
        match T::from_attr(attr) {
            Some(value) => Ok(value),
            None => bail!(InvalidArgument, "the attribute {name} cannot be {attr:?}"),
        }
    }

    /// Every attribute, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attr)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}
