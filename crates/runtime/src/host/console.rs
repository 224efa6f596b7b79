//! What a model prints. It always goes to standard error, and cannot steer the terminal.

use std::io::Write;

use parking_lot::Mutex;
use ringstep_ops::Instruction;
use ringstep_tensor::{Result, Tensor, ensure};
use rustc_hash::FxHashMap;

/// How often each `Print` node has run.
#[derive(Default)]
pub(super) struct Console(Mutex<FxHashMap<String, i64>>);

impl Console {
    /// Shows the inputs after the first, and returns that one.
    pub fn print_tensors(&self, node: &Instruction, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (limit, most): (i64, i64) = (node.attrs.get("first_n")?, node.attrs.get("summarize")?);
        let earlier = *self.0.lock().entry(node.site.origin.to_string()).and_modify(|runs| *runs += 1).or_insert(0);
        if limit < 0 || earlier < limit {
            let shown = inputs[1..].iter().map(|tensor| tensor.summary(most.try_into().unwrap_or(usize::MAX)));
            write(&format!("{}{}\n", node.attrs.get::<String>("message")?, Vec::from_iter(shown).join(" ")));
        }
        inputs.truncate(1);
        Ok(inputs)
    }
}

pub(super) fn print_text(node: &Instruction, text: &Tensor) -> Result<Vec<Tensor>> {
    ensure!(text.shape().rank() == 0, "the text must be a scalar, not of shape {}", text.shape());
    write(&(String::from_utf8_lossy(&text.strings()?[0]).into_owned() + &node.attrs.get::<String>("end")?));
    Ok(Vec::new())
}

fn write(text: &str) {
    let mut harmless = String::new();
    for letter in text.chars() {
        match letter.is_control() && !matches!(letter, '\n' | '\t') {
            true => harmless.extend(letter.escape_default()),
            false => harmless.push(letter),
        }
    }
    // A closed standard error is no reason for a model to fail.
    _ = std::io::stderr().write_all(harmless.as_bytes());
}
