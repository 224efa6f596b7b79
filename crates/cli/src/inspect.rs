//! `ringstep inspect`.

use clap::Args;
use ringstep::{LoadOptions, ModelInfo, Result, SignatureInfo, VariableInfo, describe_unsupported};

use crate::arguments::Source;
use crate::console;

/// Show a model's signatures and variables, the ops that it lacks, and those that touch files
#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    source: Source,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let mut options = LoadOptions::default();
        options.threads = Some(1);
        let info = self.source.load(options)?.inspect()?;
        if self.json { console::json(&info) } else { console::result(describe(&info).join("\n")) }
    }
}

fn describe(info: &ModelInfo) -> Vec<String> {
    let mut lines = Vec::new();
    let signatures = info.signatures.iter().map(|(key, signature)| (format!("signature {key}"), signature));
    for (title, signature) in signatures.chain(info.graph.iter().map(|graph| ("graph".into(), graph))) {
        lines.push(title);
        lines.extend(describe_signature(signature));
    }
    let values = |trainable_only: bool| -> usize {
        info.variables.iter().filter(|variable| variable.trainable || !trainable_only).map(VariableInfo::count).sum()
    };
    lines.push(format!("{} variables with {} values, {} trainable", info.variables.len(), values(false), values(true)));
    let width = info.variables.iter().map(|variable| variable.name.len()).max().unwrap_or(0).min(NAME_WIDTH);
    for VariableInfo { name, dtype, shape, trainable, .. } in &info.variables {
        lines.push(format!("  {name:width$}  {dtype} {shape:?}{}", if *trainable { "  trainable" } else { "" }));
    }
    lines.extend(info.columns.iter().map(|(input, columns)| format!("columns of {input}: {}", columns.join(", "))));
    lines.extend(info.label.iter().map(|label| format!("label: {label}")));
    lines.extend((!info.classes.is_empty()).then(|| format!("classes: {}", info.classes.join(", "))));
    lines
}

/// Longer names are not aligned with.
const NAME_WIDTH: usize = 60;

fn describe_signature(signature: &SignatureInfo) -> Vec<String> {
    let inputs = signature.inputs.iter().map(|input| ("input ", input));
    let tensors = inputs.chain(signature.outputs.iter().map(|output| ("output", output)));
    let width = tensors.clone().map(|(_, info)| info.name.len()).max().unwrap_or(0).min(NAME_WIDTH);
    let lines = tensors.map(|(role, info)| format!("  {role}  {:width$}  {} {}", info.name, info.dtype, info.shape));
    let lists = [
        ("unsupported ops", describe_unsupported(&signature.missing_ops)),
        ("ops that touch files", signature.file_ops.join(", ")),
    ];
    let lists = lists.into_iter().filter(|(_, ops)| !ops.is_empty());
    lines.chain(lists.map(|(title, ops)| format!("  {title}: {ops}"))).collect()
}
