//! Keeping outputs away from inputs.

use std::path::Path;

use ringstep_tensor::{Context, Result, ensure};

/// Refuses an output path that is one of the `inputs` or matches one, holds one, or is an existing part of one, links resolved.
pub fn check_output(output: &Path, inputs: &[&Path]) -> Result<()> {
    if !output.exists() {
        return Ok(());
    }
    let resolved = output.canonicalize().context(|| output.display())?;
    for input in inputs.iter().flat_map(|input| ringstep_data::expand(input)).flatten() {
        // An input that cannot be found is reported by whatever reads it.
        let Ok(source) = input.canonicalize() else { continue };
        let is_part = resolved.is_file() && resolved.starts_with(&source);
        ensure!(
            !source.starts_with(&resolved) && !is_part,
            "the output {} would replace the input {}; choose another output",
            output.display(),
            input.display()
        );
    }
    Ok(())
}
