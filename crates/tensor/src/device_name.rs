//! Device names, such as `/job:worker/replica:0/task:1/device:CPU:0`.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, error};

/// A device name in which any field may be unset. Names order by field, so `CPU:2` precedes `CPU:10`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct DeviceName {
    pub job: Option<String>,
    pub replica: Option<u32>,
    pub task: Option<u32>,
    /// The device type, such as `CPU`.
    pub kind: Option<String>,
    pub id: Option<u32>,
}

/// A word that is `None` for `*`, if it is well formed.
fn word(text: &str) -> Option<Option<String>> {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if text == "*" { Some(None) } else { is_word.then(|| Some(text.into())) }
}

/// A number that is `None` for `*`, if it is well formed.
fn number(text: &str) -> Option<Option<u32>> {
    if text == "*" { Some(None) } else { text.parse().ok().filter(|_| !text.starts_with('+')).map(Some) }
}

impl DeviceName {
    /// The device of this type and number in a process that is not part of a cluster.
    pub fn on_localhost(kind: &str, id: u32) -> Self {
        Self { job: Some("localhost".into()), replica: Some(0), task: Some(0), kind: Some(kind.into()), id: Some(id) }
    }

    fn parse_local(text: &str) -> Option<Self> {
        let (kind, id) = text.split_once(':')?;
        Some(Self { kind: Some(word(kind)??), id: Some(number(id)??), ..Self::default() })
    }

    fn parse_full(text: &str) -> Option<Self> {
        let mut name = Self::default();
        if matches!(text, "" | "/") {
            return Some(name);
        }
        for piece in text.strip_prefix('/')?.split('/') {
            match piece.split_once(':')? {
                ("job", job) => name.job = word(job)?,
                ("replica", replica) => name.replica = number(replica)?,
                ("task", task) => name.task = number(task)?,
                ("device", device) => {
                    let (kind, id) = device.split_once(':').unwrap_or((device, "*"));
                    (name.kind, name.id) = (word(kind)?, number(id)?);
                }
                (kind @ ("cpu" | "CPU" | "gpu" | "GPU"), id) => {
                    (name.kind, name.id) = (Some(kind.to_uppercase()), number(id)?)
                }
                _ => return None,
            }
        }
        Some(name)
    }

    /// Whether every field is set.
    pub fn is_full(&self) -> bool {
        self.job.is_some() && self.replica.is_some() && self.task.is_some() && self.kind.is_some() && self.id.is_some()
    }

    /// This name, with its unset fields taken from `base`.
    pub fn or(&self, base: &Self) -> Self {
        Self {
            job: self.job.clone().or_else(|| base.job.clone()),
            replica: self.replica.or(base.replica),
            task: self.task.or(base.task),
            kind: self.kind.clone().or_else(|| base.kind.clone()),
            id: self.id.or(base.id),
        }
    }

    /// Whether both name the same process.
    pub fn same_task(&self, other: &Self) -> bool {
        (&self.job, self.replica, self.task) == (&other.job, other.replica, other.task)
    }

    /// The short form `TYPE:ID`.
    pub fn local(&self) -> String {
        format!("{}:{}", self.kind.as_deref().unwrap_or("*"), self.id.map_or("*".into(), |id| id.to_string()))
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    /// Reads a local name such as `CPU:1`, or a full one, whose pieces may come in any order.
    fn from_str(text: &str) -> Result<Self> {
        let name = Self::parse_local(text).or_else(|| Self::parse_full(text));
        name.ok_or_else(|| {
            error!(InvalidArgument, "{text:?} is not a device name such as CPU:1 or /job:worker/task:0/device:CPU:0")
        })
    }
}

/// The canonical form, without the unset fields.
impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        if self.kind.is_some() || self.id.is_some() {
            write!(f, "/device:{}", self.local())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_to_their_canonical_form() {
        for (text, canonical) in [
            ("", ""),
            ("/", ""),
            ("CPU:1", "/device:CPU:1"),
            ("cpu:1", "/device:cpu:1"),
            ("/cpu:1", "/device:CPU:1"),
            ("/GPU:0", "/device:GPU:0"),
            ("/device:cpu:1", "/device:cpu:1"),
            ("/device:CPU", "/device:CPU:*"),
            ("/device:CPU:*", "/device:CPU:*"),
            ("/device:TPU_SYSTEM:0", "/device:TPU_SYSTEM:0"),
            ("/task:0/job:localhost/cpu:1", "/job:localhost/task:0/device:CPU:1"),
            ("/job:a/job:b_2/replica:1/task:*", "/job:b_2/replica:1"),
            ("/job:a/cpu:3/job:*/device:*:2", "/device:*:2"),
        ] {
            let name: DeviceName = text.parse().unwrap();
            assert_eq!(name.to_string(), canonical);
            assert_eq!(canonical.parse(), Ok(name));
        }
    }

    #[test]
    fn malformed_names_are_invalid_arguments() {
        for text in [
            "garbage",
            "TPU_SYSTEM",
            "CPU:*",
            "CPU:+1",
            "/job:1a",
            "/task:x",
            "/Cpu:0",
            "/cpu:0/",
            "//",
            "/cpu:99999999999",
        ] {
            assert_eq!(text.parse::<DeviceName>().unwrap_err().code(), crate::Code::InvalidArgument, "{text}");
        }
    }

    #[test]
    fn names_order_by_number() {
        assert!(DeviceName::on_localhost("CPU", 2) < DeviceName::on_localhost("CPU", 10));
    }
}
