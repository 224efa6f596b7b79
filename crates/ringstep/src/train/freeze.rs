//! Choosing the variables that training leaves alone.

use ringstep_format::SavedVariable;
use ringstep_tensor::{Result, bail, ensure};
use wildmatch::WildMatch;

use super::TrainOptions;
use super::batch_norm::STATISTICS;
use crate::listed;

/// A pattern matches a name if it matches one or more adjacent parts between the name's slashes.
fn matcher(pattern: &str) -> impl Fn(&SavedVariable) -> bool {
    let pattern = WildMatch::new(&format!("*/{}/*", pattern.trim_matches('/').trim_end_matches(":0")));
    move |variable| pattern.matches(&format!("/{}/", variable.name))
}

/// Whether each variable is frozen.
pub fn frozen(variables: &[SavedVariable], options: &TrainOptions) -> Result<Vec<bool>> {
    let mut frozen = vec![false; variables.len()];
    for pattern in &options.freeze {
        let matches = matcher(pattern);
        let names = || listed(variables.iter().map(|variable| &variable.name));
        ensure!(variables.iter().any(&matches), "no variable matches `{pattern}`; the model has {}", names());
        frozen.iter_mut().zip(variables).for_each(|(frozen, variable)| *frozen |= matches(variable));
    }
    let candidates = Vec::from_iter((0..variables.len()).filter(|&at| frozen[at]));
    for pattern in &options.unfreeze {
        let matches = matcher(pattern);
        let found = Vec::from_iter(candidates.iter().copied().filter(|&at| matches(&variables[at])));
        let names = || listed(candidates.iter().map(|&at| &variables[at].name));
        ensure!(!found.is_empty(), "no frozen variable matches `{pattern}`; those are {}", names());
        ensure!(
            found.iter().any(|&at| variables[at].trainable),
            "`{pattern}` matches only variables that were not saved as trainable, and those cannot be unfrozen"
        );
        found.into_iter().for_each(|at| frozen[at] = false);
    }
    check_layers(variables, &frozen).map(|()| frozen)
}

/// Refuses to freeze a batch normalization in a way that Keras has no meaning for.
fn check_layers(variables: &[SavedVariable], frozen: &[bool]) -> Result<()> {
    for (variable, _) in variables.iter().zip(frozen).filter(|(_, frozen)| **frozen) {
        let Some(layer) = STATISTICS.iter().find_map(|name| variable.name.strip_suffix(name)) else { continue };
        for (other, &is_frozen) in variables.iter().zip(frozen) {
            let (name, Some(role)) = (&other.name, other.name.strip_prefix(layer)) else { continue };
            if role.starts_with("renorm_") {
                bail!(Unimplemented, "the batch renormalization that holds `{name}` cannot be frozen");
            }
            ensure!(is_frozen || !STATISTICS.contains(&role), "`{}` can be frozen only with `{name}`", variable.name);
        }
    }
    Ok(())
}
