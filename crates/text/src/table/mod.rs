//! Lookup tables.

mod buckets;
mod rows;
mod vocabulary;

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use parking_lot::RwLock;
use ringstep_tensor::{DType, Result, Tensor, bail, ensure, error};
use smallvec::SmallVec;

pub use self::buckets::Buckets;
pub use self::rows::RowType;
use self::rows::Rows;
pub use self::vocabulary::Vocabulary;
use crate::parts::{Share, in_parts};

const KEYS_PER_PART: usize = 4096;

/// A key or a value. Numbers and most words fit inside the map's own entry.
type Cell = SmallVec<[u8; 16]>;

/// What may be done to a table.
pub enum Kind {
    /// It is filled once, and cannot be read before.
    #[allow(missing_docs)]
    Static { is_filled: bool },
    /// Entries come and go.
    Mutable,
    /// As `Mutable`, but some keys are reserved, and it is stored as all of its buckets.
    Dense(Buckets),
}

struct State {
    kind: Kind,
    entries: HashMap<Cell, Cell>,
}

/// A map from keys to values, which any number of threads may use at once.
pub struct Table {
    keys: RowType,
    values: RowType,
    state: RwLock<State>,
}

impl State {
    fn check_readable(&self) -> Result<()> {
        if matches!(self.kind, Kind::Static { is_filled: false }) {
            bail!(FailedPrecondition, "the table is not initialized");
        }
        Ok(())
    }

    fn refuse_reserved(&self, keys: &Rows, count: usize) -> Result<()> {
        let Kind::Dense(buckets) = &self.kind else { return Ok(()) };
        ensure!(
            !(0..count).any(|at| buckets.is_marker(&keys.get(at))),
            "the empty key or the deleted key is used as a key"
        );
        Ok(())
    }

    fn check_change(&self, keys: &Rows, count: usize) -> Result<()> {
        if matches!(self.kind, Kind::Static { .. }) {
            bail!(Unimplemented, "a static table cannot be changed");
        }
        self.refuse_reserved(keys, count)
    }
}

impl Table {
    /// A table without entries.
    pub fn new(keys: RowType, values: RowType, kind: Kind) -> Result<Self> {
        ensure!(
            matches!(keys.dtype, DType::I32 | DType::I64 | DType::String),
            "a table's keys cannot be {}",
            keys.dtype
        );
        ensure!(
            values.dtype.is_plain() || values.dtype == DType::String,
            "a table's values cannot be {}",
            values.dtype
        );
        Ok(Self { keys, values, state: State { kind, entries: HashMap::default() }.into() })
    }

    /// The table behind a handle.
    pub fn of(handle: &Tensor) -> Result<&Self> {
        handle.object().ok_or_else(|| error!(InvalidArgument, "expected a table's handle but got {handle:?}"))
    }

    /// The dtype of the keys, and that of the values.
    pub fn dtypes(&self) -> [DType; 2] {
        [self.keys.dtype, self.values.dtype]
    }

    /// The number of entries.
    pub fn size(&self) -> usize {
        self.state.read().entries.len()
    }

    /// Whether it is filled only once.
    pub fn is_static(&self) -> bool {
        matches!(self.state.read().kind, Kind::Static { .. })
    }

    /// Whether it is a static table that has yet to be filled.
    pub fn awaits_entries(&self) -> bool {
        self.state.read().check_readable().is_err()
    }

    /// The value of each key. `default` is one value for all keys that are absent, or has one for each key.
    pub fn find(&self, keys: &Tensor, default: &Tensor, share: Share) -> Result<Tensor> {
        let ((keys, shape), (defaults, given)) = (self.keys.rows(keys, "keys")?, self.values.rows(default, "values")?);
        ensure!(given.rank() == 0 || given == shape, "a default of shape {} does not fit the keys", default.shape());
        let (state, step) = (self.state.read(), given.rank().min(1));
        state.check_readable()?;
        state.refuse_reserved(&keys, shape.count())?;
        let find_all = |own: Range<usize>| {
            let (outer, first) = ([own.len()], own.start);
            // Keys of a known length are hashed and compared without a call.
            if let (&Rows::Plain(keys, 8), &Rows::Plain(defaults, width)) = (&keys, &defaults) {
                let keys = &keys.as_chunks::<8>().0[own];
                return self.values.tensor(&outer, |at| match state.entries.get(&keys[at][..]) {
                    Some(value) => &value[..],
                    None => &defaults[(first + at) * step * width..][..width],
                });
            }
            self.values.tensor(&outer, |at| match state.entries.get(&*keys.get(first + at)) {
                Some(value) => Cow::from(&value[..]),
                None => defaults.get((first + at) * step),
            })
        };
        // The limit on a result of strings counts all of them.
        let len = if self.values.dtype.is_plain() { KEYS_PER_PART } else { usize::MAX };
        let (parts, whole) =
            (in_parts(share, [shape.count(), len], find_all)?, [&shape[..], &self.values.shape].concat());
        if let [only] = &parts[..] { only.reshape(whole) } else { Tensor::concat_rows(&parts)?.reshape(whole) }
    }

    fn pairs<'a>(&self, keys: &'a Tensor, values: &'a Tensor) -> Result<(Rows<'a>, Rows<'a>, usize)> {
        let ((key_rows, shape), (value_rows, given)) =
            (self.keys.rows(keys, "keys")?, self.values.rows(values, "values")?);
        ensure!(shape == given, "values of shape {} do not fit keys of shape {}", values.shape(), keys.shape());
        Ok((key_rows, value_rows, shape.count()))
    }

    /// Adds entries, or gives them new values.
    pub fn insert(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let ((keys, values, count), state) = (self.pairs(keys, values)?, &mut *self.state.write());
        state.check_change(&keys, count)?;
        if let Kind::Dense(buckets) = &mut state.kind {
            buckets.make_room(state.entries.len() + count)?;
        }
        state.entries.extend((0..count).map(|at| (Cell::from_slice(&keys.get(at)), Cell::from_slice(&values.get(at)))));
        Ok(())
    }

    /// Removes the entries that these keys have.
    pub fn remove(&self, keys: &Tensor) -> Result<()> {
        let ((keys, shape), mut state) = (self.keys.rows(keys, "keys")?, self.state.write());
        state.check_change(&keys, shape.count())?;
        (0..shape.count()).for_each(|at| _ = state.entries.remove(&*keys.get(at)));
        Ok(())
    }

    /// Replaces all entries by those that [`export`](Self::export) gave. A static table takes only the same again.
    pub fn import(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let state = &mut *self.state.write();
        let (keys, values) = match state.kind {
            Kind::Dense(_) => {
                let unflattened = |flat: &Tensor, row: &RowType| {
                    flat.reshape([flat.shape().get(..1).unwrap_or(&[]), &row.shape].concat())
                };
                (&unflattened(keys, &self.keys)?, &unflattened(values, &self.values)?)
            }
            _ => (keys, values),
        };
        let (key_rows, value_rows, count) = self.pairs(keys, values)?;
        let mut entries = HashMap::with_capacity_and_hasher(count, Default::default());
        for (at, key, value) in (0..count).map(|at| (at, key_rows.get(at), value_rows.get(at))) {
            if matches!(&state.kind, Kind::Dense(buckets) if buckets.is_marker(&key)) {
                continue;
            }
            let earlier: Option<Cell> = entries.insert(Cell::from_slice(&key), Cell::from_slice(&value));
            if matches!(state.kind, Kind::Static { .. }) && earlier.is_some_and(|earlier| *earlier != *value) {
                let key = keys.reshape([count])?.rows(at..at + 1)?.reshape([])?;
                bail!(FailedPrecondition, "the key {} is given two different values", key.summary(1));
            }
        }
        match &mut state.kind {
            Kind::Static { is_filled: true } if entries != state.entries => {
                bail!(FailedPrecondition, "the table was already initialized with other entries")
            }
            Kind::Static { is_filled } => *is_filled = true,
            Kind::Dense(buckets) => buckets.resize(count)?,
            Kind::Mutable => {}
        }
        state.entries = entries;
        Ok(())
    }

    /// The keys and the values, in an order that depends on the entries alone.
    pub fn export(&self) -> Result<[Tensor; 2]> {
        let state = self.state.read();
        state.check_readable()?;
        let mut entries = Vec::from_iter(&state.entries);
        entries.sort_unstable();
        let Kind::Dense(buckets) = &state.kind else {
            let shape = [entries.len()];
            return Ok([
                self.keys.tensor(&shape, |at| entries[at].0)?,
                self.values.tensor(&shape, |at| entries[at].1)?,
            ]);
        };
        let (places, zeros) = (
            buckets.place(&self.keys, entries.iter().map(|entry| &entry.0[..]))?,
            Tensor::zeros(self.values.dtype, &self.values.shape)?,
        );
        let zero = Cell::from_slice(&self.values.rows(&zeros, "values")?.0.get(0));
        let entry = |bucket: usize| places[bucket].map_or((&buckets.markers[0], &zero), |at| entries[at]);
        let flat = |row: &RowType, part: Result<Tensor>| part?.reshape([places.len(), row.shape.count()]);
        Ok([
            flat(&self.keys, self.keys.tensor(&[places.len()], |bucket| entry(bucket).0))?,
            flat(&self.values, self.values.tensor(&[places.len()], |bucket| entry(bucket).1))?,
        ])
    }
}
