//! All that another task needs in order to run some functions.

use ringstep_format::CustomGradient;
use ringstep_format::proto::{AttrValue, GradientDef};
use rustc_hash::FxHashSet;

use crate::edges::named_functions;
use crate::{Attr, Attrs, FunctionRef, Library};

/// Some functions, those that they may call, and the gradients of all of them.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Bundle {
    pub functions: Vec<crate::HeldFunction>,
    pub gradients: Vec<GradientDef>,
    pub custom_gradients: Vec<CustomGradient>,
}

impl Bundle {
    /// What `names` lead to. Those that are no functions of the library are passed over.
    pub fn of<'a>(library: &Library, names: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut bundle, mut seen) = (Self::default(), FxHashSet::default());
        let mut pending = Vec::from_iter(names.into_iter().map(String::from));
        while let Some(name) = pending.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if let Some(gradient) = library.gradient_of(&FunctionRef::named(&name)) {
                pending.push(gradient.name.clone());
                bundle.gradients.push(GradientDef { function_name: name.clone(), gradient_func: gradient.name });
            }
            let Some(function) = library.find(&name) else { continue };
            for node in &function.node_def {
                pending.push(node.op.clone());
                node.attr.values().for_each(|attr| stored_functions(attr, &mut pending));
                if let Some(gradient) = library.custom_gradient_of(node) {
                    pending.push(gradient.function.clone());
                    bundle.custom_gradients.push(gradient);
                }
            }
            let declared = function.signature.iter().flat_map(|signature| &signature.attr);
            declared.flat_map(|attr| &attr.default_value).for_each(|attr| stored_functions(attr, &mut pending));
            bundle.functions.push(function);
        }
        bundle
    }
}

fn stored_functions(attr: &AttrValue, names: &mut Vec<String>) {
    for function in named_functions(attr) {
        names.push(function.name.clone());
        function.attr.values().for_each(|attr| stored_functions(attr, names));
    }
}

/// The names of the functions that attributes refer to, at any depth.
pub fn functions_in(attrs: &Attrs) -> Vec<&str> {
    let (mut names, mut pending) = (Vec::new(), Vec::from_iter(attrs.iter().map(|(_, attr)| attr)));
    while let Some(attr) = pending.pop() {
        match attr {
            Attr::Function(function) => {
                names.push(&*function.name);
                pending.extend(function.attrs.iter().map(|(_, attr)| attr));
            }
            Attr::List(items) => pending.extend(items),
            _ => {}
        }
    }
    names
}
