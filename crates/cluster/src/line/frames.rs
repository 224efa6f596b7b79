//! Parcels of any size, cut into gRPC messages of a bounded one.
//!
//! The frames of different parcels take turns, so that a large tensor holds up no small call.

use std::collections::VecDeque;

use bytes::Bytes;
use prost::Message;
use ringstep_tensor::{Code, DType, Error, Result, Shape, Tensor, bail, ensure, error};

/// Small enough to stay in a core's cache while it is copied from layer to layer.
pub const CHUNK_BYTES: usize = 128 << 10;
pub const MAX_FRAME_BYTES: usize = 4 << 20;
/// The limit of protocol buffers. Large tensors are parts, and do not count.
const MAX_HEAD_BYTES: usize = 1 << 31;
/// What the description of a parcel, or an error's message, may take of a frame.
const MAX_START_BYTES: usize = MAX_FRAME_BYTES / 2;

/// A request or a reply: a message, and the tensors of plain dtypes that it refers to.
pub struct Parcel {
    head: Bytes,
    parts: Vec<Tensor>,
}

impl Parcel {
    pub fn new(message: &impl Message, parts: Vec<Tensor>) -> Result<Self> {
        let parcel = Self { head: message.encode_to_vec().into(), parts };
        if parcel.head.len() > MAX_HEAD_BYTES || parcel.start().encoded_len() > MAX_START_BYTES {
            bail!(
                ResourceExhausted,
                "the functions or the small tensors of one call pass 2 GiB, or its large tensors are too many"
            );
        }
        Ok(parcel)
    }

    pub fn open<M: Message + Default>(self) -> Result<(M, Vec<Tensor>)> {
        let message =
            M::decode(self.head).map_err(|cause| error!(InvalidArgument, "a message is malformed: {cause}"))?;
        Ok((message, self.parts))
    }

    fn start(&self) -> Start {
        let describe = |part: &Tensor| Part {
            dtype: part.dtype() as i32,
            sizes: part.shape().iter().map(|&size| size as i64).collect(),
        };
        Start {
            head_bytes: self.head.len() as u64,
            parts: self.parts.iter().map(describe).collect(),
            ..Start::default()
        }
    }
}

/// One with nothing in it is a heartbeat.
#[derive(Message)]
pub struct Frame {
    /// The call that `start` and `data` belong to, as its caller numbers them from 1.
    #[prost(uint64, tag = "1")]
    pub call: u64,
    #[prost(bool, tag = "2")]
    pub is_reply: bool,
    /// In a parcel's first frame.
    #[prost(message, optional, tag = "3")]
    pub start: Option<Start>,
    /// The next bytes of the head, or of one part.
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
    /// A call of the sender's that should stop.
    #[prost(uint64, optional, tag = "5")]
    pub cancelled: Option<u64>,
    /// Leases that the sender gives up.
    #[prost(uint64, repeated, tag = "6")]
    pub released: Vec<u64>,
}

#[derive(Message)]
pub struct Start {
    #[prost(uint64, tag = "1")]
    head_bytes: u64,
    #[prost(message, repeated, tag = "2")]
    parts: Vec<Part>,
    /// Unless this is 0, there is an error in place of the parcel.
    #[prost(uint32, tag = "3")]
    error_code: u32,
    #[prost(string, tag = "4")]
    error_message: String,
}

#[derive(Message)]
struct Part {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(int64, repeated, tag = "2")]
    sizes: Vec<i64>,
}

struct Elements(Tensor);

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The frames that are still to be sent for one parcel or notice.
#[derive(Default)]
pub struct Sending {
    next: Frame,
    rest: VecDeque<Bytes>,
}

impl Sending {
    pub fn of(call: u64, is_reply: bool, parcel: Result<Parcel>) -> Self {
        let (start, rest) = match parcel {
            Ok(parcel) => {
                let start = parcel.start();
                let parts = parcel.parts.into_iter().map(|part| Bytes::from_owner(Elements(part)));
                (start, [parcel.head].into_iter().chain(parts).filter(|bytes| !bytes.is_empty()).collect())
            }
            Err(error) => {
                let error_message = error.message().chars().take(MAX_START_BYTES / 4).collect();
                (Start { error_code: error.code() as u32, error_message, ..Start::default() }, VecDeque::new())
            }
        };
        Self { next: Frame { call, is_reply, start: Some(start), ..Frame::default() }, rest }
    }

    pub fn cancellation(call: u64) -> Self {
        Self { next: Frame { cancelled: Some(call), ..Frame::default() }, rest: VecDeque::new() }
    }

    /// The next frame, and what is left after it.
    pub fn split(Self { mut next, mut rest }: Self) -> (Frame, Option<Self>) {
        if let Some(bytes) = rest.front_mut() {
            next.data = bytes.split_to(bytes.len().min(CHUNK_BYTES));
            if bytes.is_empty() {
                rest.pop_front();
            }
        }
        let following = Frame { call: next.call, is_reply: next.is_reply, ..Frame::default() };
        (next, (!rest.is_empty()).then_some(Self { next: following, rest }))
    }
}

/// A parcel of which some frames have come.
pub struct Receiving {
    head: Vec<u8>,
    head_bytes: usize,
    /// After an error, the bytes that still come are only counted.
    parts: Result<Vec<Tensor>>,
    /// The part that is being filled, and how far.
    position: (usize, usize),
    missing: usize,
}

impl Receiving {
    /// An error here, or from [`add`](Self::add), means that the other end breaks the protocol.
    pub fn new(start: Start) -> Result<Self> {
        let head_bytes = start.head_bytes as usize;
        ensure!(head_bytes <= MAX_HEAD_BYTES, "it announced a message of {head_bytes} bytes");
        let (mut parts, mut missing) = (Ok(Vec::new()), head_bytes);
        if start.error_code != 0 {
            parts = Err(Error::new(Code::from_number(start.error_code), start.error_message));
        }
        for Part { dtype, sizes } in start.parts {
            let (dtype, shape) = (DType::from_number(dtype)?, Shape::from_sizes(&sizes)?);
            ensure!(dtype.is_plain() && shape.count() > 0, "it announced a part of {dtype}{shape}");
            missing = missing.saturating_add(shape.count() * dtype.size());
            parts = parts.and_then(|mut parts: Vec<_>| {
                parts.push(Tensor::unfilled(dtype, shape)?);
                Ok(parts)
            });
        }
        Ok(Self { head: Vec::new(), head_bytes, parts, position: (0, 0), missing })
    }

    /// Takes a frame's data, and says whether the parcel is whole.
    pub fn add(&mut self, data: &[u8]) -> Result<bool> {
        let overflow = || error!(InvalidArgument, "it sent more bytes than it announced");
        self.missing = self.missing.checked_sub(data.len()).ok_or_else(overflow)?;
        let (index, filled) = &mut self.position;
        if self.head.len() < self.head_bytes {
            (self.head.len() + data.len() <= self.head_bytes).then_some(()).ok_or_else(overflow)?;
            self.head.extend_from_slice(data);
        } else if let Some(part) = self.parts.as_mut().ok().and_then(|parts| parts.get_mut(*index)) {
            let bytes = part.bytes_mut()?;
            bytes.get_mut(*filled..*filled + data.len()).ok_or_else(overflow)?.copy_from_slice(data);
            *filled += data.len();
            if *filled == bytes.len() {
                self.position = (*index + 1, 0);
            }
        }
        Ok(self.missing == 0)
    }

    pub fn finish(self) -> Result<Parcel> {
        Ok(Parcel { head: self.head.into(), parts: self.parts? })
    }
}
