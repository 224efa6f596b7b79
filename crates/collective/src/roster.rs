//! Who is in a group.

use std::collections::HashSet;

use ringstep_tensor::{Result, ensure};

/// A message lists no more members or fields than this.
const MOST_LISTED: usize = 12;

#[derive(Clone)]
pub struct Roster {
    pub names: Vec<String>,
    pub tasks: Vec<usize>,
}

impl Roster {
    pub fn new(names: &[String], tasks: &[usize]) -> Result<Self> {
        ensure!(!names.is_empty(), "a group needs at least one member");
        ensure!(names.len() == tasks.len(), "{} members were given {} tasks", names.len(), tasks.len());
        let mut seen = HashSet::new();
        ensure!(tasks.chunk_by(usize::eq).all(|run| seen.insert(run[0])), "each task's members must be adjacent");
        Ok(Self { names: names.to_vec(), tasks: tasks.to_vec() })
    }

    pub fn size(&self) -> usize {
        self.names.len()
    }

    /// These members alone, numbered anew.
    pub fn part(&self, members: &[usize]) -> Self {
        let (names, tasks) = members.iter().map(|&member| (self.names[member].clone(), self.tasks[member])).unzip();
        Self { names, tasks }
    }

    pub fn list(&self, members: &[usize]) -> String {
        abridged(members.iter().map(|&member| self.names[member].clone()), ", ")
    }
}

/// The first few items, and how many more there are.
pub fn abridged(mut items: impl Iterator<Item = String>, separator: &str) -> String {
    let shown = Vec::from_iter(items.by_ref().take(MOST_LISTED)).join(separator);
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
