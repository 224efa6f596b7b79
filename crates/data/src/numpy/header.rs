//! The header of an `.npy` file: a Python dictionary with the element type, the order and the shape.
//!
//! It is parsed here because the `.npy` libraries allocate and multiply whatever sizes a header claims.

use std::io::Read;

use ringstep_tensor::{DType, Error, Result, Shape, bail, error};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// The header of a plain array of any rank is far shorter.
const MAX_LENGTH: u32 = 1 << 16;
/// NumPy pads the header so that the elements start on a multiple of this.
const ALIGNMENT: usize = 64;

/// How one element is stored.
#[derive(Clone, Copy, Debug)]
pub enum Item {
    Plain(DType),
    /// This many bytes, padded with zeros.
    Bytes(usize),
    /// This many UTF-32 characters, padded with zeros.
    Characters(usize),
}

impl Item {
    pub fn dtype(self) -> DType {
        if let Self::Plain(dtype) = self { dtype } else { DType::String }
    }

    pub fn size(self) -> usize {
        match self {
            Self::Plain(dtype) => dtype.size(),
            Self::Bytes(width) => width,
            Self::Characters(width) => width * size_of::<char>(),
        }
    }

    /// The size of the pieces to which byte order applies.
    pub fn word_size(self) -> usize {
        match self {
            Self::Plain(dtype) if dtype.is_complex() => dtype.size() / 2,
            Self::Plain(dtype) => dtype.size(),
            Self::Bytes(_) => 1,
            Self::Characters(_) => size_of::<char>(),
        }
    }

    /// NumPy's code for it, without the byte order.
    fn code(self) -> String {
        let (kind, number) = match self {
            Self::Bytes(width) => ('S', width),
            Self::Characters(width) => ('U', width),
            Self::Plain(DType::Bool) => ('b', 1),
            Self::Plain(dtype) if dtype.is_complex() => ('c', dtype.size()),
            Self::Plain(dtype) if dtype.is_float() => ('f', dtype.size()),
            Self::Plain(dtype) if dtype.is_unsigned() => ('u', dtype.size()),
            Self::Plain(dtype) => ('i', dtype.size()),
        };
        format!("{kind}{number}")
    }

    fn from_code(code: &str) -> Result<Self> {
        let mut plain = DType::ALL.iter().filter(|dtype| dtype.is_plain() && **dtype != DType::BF16);
        if let Some(&dtype) = plain.find(|&&dtype| Self::Plain(dtype).code() == code) {
            return Ok(Self::Plain(dtype));
        }
        let width = code.get(1..).and_then(|width| width.parse::<u32>().ok());
        match (code.chars().next(), width) {
            (Some('S'), Some(width)) => Ok(Self::Bytes(width as usize)),
            (Some('U'), Some(width)) => Ok(Self::Characters(width as usize)),
            (Some('O'), _) => bail!(
                Unimplemented,
                "it holds pickled Python objects, which are never loaded; use .astype(str) or .astype(float)"
            ),
            (Some('M' | 'm'), _) => {
                bail!(Unimplemented, "dates and durations are not supported; convert it to numbers")
            }
            _ => bail!(Unimplemented, "NumPy's dtype `{code}` is not supported; convert it with .astype(float)"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Header {
    /// The bytes that it takes.
    pub length: u64,
    pub item: Item,
    pub big_endian: bool,
    fortran_order: bool,
    pub shape: Shape,
}

fn corrupt() -> Error {
    error!(DataLoss, "its header is truncated or corrupt")
}

impl Header {
    /// Whether the elements are stored in another order than a tensor's.
    pub fn is_column_major(&self) -> bool {
        self.fortran_order && self.shape.rank() > 1
    }

    pub fn read(file: &mut impl Read) -> Result<Self> {
        let mut take = |bytes: &mut [u8]| file.read_exact(bytes).map_err(|_| corrupt());
        let mut start = [0; 8];
        take(&mut start)?;
        let length_size = match start.strip_prefix(MAGIC).ok_or_else(corrupt)?[0] {
            1 => 2,
            2 | 3 => 4,
            version => bail!(Unimplemented, "version {version} of the .npy format is not supported"),
        };
        let mut length = [0; 4];
        take(&mut length[..length_size])?;
        let length = Some(u32::from_le_bytes(length)).filter(|&length| length <= MAX_LENGTH).ok_or_else(corrupt)?;
        let mut text = vec![0; length as usize];
        take(&mut text)?;
        Self::parse(&String::from_utf8_lossy(&text), (start.len() + length_size + text.len()) as u64)
    }

    fn parse(text: &str, length: u64) -> Result<Self> {
        let text = text.replace(char::is_whitespace, "").replace('"', "'");
        let value = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let enclosed = |key, open, close| Some(value(key)?.strip_prefix::<char>(open)?.split_once::<char>(close)?.0);
        if value("descr").is_some_and(|descr| descr.starts_with('[')) {
            bail!(Unimplemented, "structured arrays are not supported; save each field as an array of its own");
        }
        let descr = enclosed("descr", '\'', '\'').ok_or_else(corrupt)?;
        let item = Item::from_code(descr.trim_start_matches(['<', '>', '|', '=']))?;
        let order = value("fortran_order").filter(|order| order.starts_with("True") || order.starts_with("False"));
        // Python 2 wrote long integers with a final L.
        let sizes = enclosed("shape", '(', ')').ok_or_else(corrupt)?.split_terminator(',');
        let sizes: Result<Vec<i64>, _> = sizes.map(|size| size.trim_end_matches('L').parse()).collect();
        Ok(Self {
            length,
            item,
            big_endian: descr.starts_with('>'),
            fortran_order: order.ok_or_else(corrupt)?.starts_with("True"),
            shape: Shape::from_sizes(&sizes.map_err(|_| corrupt())?)?,
        })
    }
}

/// The header for little-endian elements in row-major order.
pub fn encode(item: Item, shape: &Shape) -> Vec<u8> {
    let order = if item.word_size() == 1 { '|' } else { '<' };
    let sizes = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.rank() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}", item.code());
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}
