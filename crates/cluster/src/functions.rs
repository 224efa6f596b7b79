//! Teaching another task the functions that an op needs, each once.

use ringstep_format::CustomGradient;
use ringstep_format::proto::FunctionDefLibrary;
use ringstep_ops::Library;
use ringstep_ops::tasks::Bundle;
use ringstep_runtime::Context;
use ringstep_tensor::Result;
use rustc_hash::FxHashSet;

use crate::messages::{CustomGradientDef, Definitions};

/// What one other task has been taught.
#[derive(Default)]
pub struct Taught {
    functions: FxHashSet<String>,
    /// The names for which nothing was missing at this revision of the library.
    complete: FxHashSet<String>,
    revision: usize,
}

impl Taught {
    /// Calls `send` with what is missing for `names`, if anything is.
    pub fn teach(
        &mut self,
        library: &Library,
        names: &[&str],
        send: impl FnOnce(Definitions) -> Result<()>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.revision, library.revision()) != self.revision {
            self.complete.clear();
        }
        if names.iter().all(|&name| self.complete.contains(name)) {
            return Ok(());
        }
        let Bundle { mut functions, gradients, custom_gradients } = Bundle::of(library, names.iter().copied());
        functions.retain(|function| !self.functions.contains(function.name()));
        if !(functions.is_empty() && gradients.is_empty() && custom_gradients.is_empty()) {
            let function = functions.iter().map(|function| (**function).clone()).collect();
            let stored = |CustomGradient { op_type, function, captures, inputs }| {
                let inputs = inputs.into_iter().map(|input| input as u32).collect();
                CustomGradientDef { op_type, function, captures, inputs }
            };
            send(Definitions {
                library: FunctionDefLibrary { function, gradient: gradients, ..FunctionDefLibrary::default() },
                custom_gradients: custom_gradients.into_iter().map(stored).collect(),
            })?;
        }
        self.functions.extend(functions.iter().map(|function| function.name().into()));
        self.complete.extend(names.iter().map(|&name| name.into()));
        Ok(())
    }
}

/// Adds what another task has sent.
pub fn learn(context: &Context, Definitions { library, custom_gradients }: Definitions) -> Result<()> {
    library.function.into_iter().try_for_each(|function| context.add_function(function))?;
    for pair in &library.gradient {
        context.library().add_gradient(&pair.function_name, &pair.gradient_func)?;
    }
    let loaded = |CustomGradientDef { op_type, function, captures, inputs }| {
        let inputs = inputs.into_iter().map(|input| input as usize).collect();
        CustomGradient { op_type, function, captures, inputs }
    };
    context.library().add_custom_gradients(&Vec::from_iter(custom_gradients.into_iter().map(loaded)));
    Ok(())
}
