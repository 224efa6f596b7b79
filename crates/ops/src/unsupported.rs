//! What users are told about ops that do not run here.

use std::collections::BTreeSet;

/// Op types as a list, and then what to do about those that no runtime but TensorFlow's can run.
pub fn describe_unsupported<'a>(ops: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = ops.into_iter().map(String::as_str).collect();
    let advice: BTreeSet<_> = names.iter().filter_map(|op| advice(op)).collect();
    [names.join(", ").as_str()].into_iter().chain(advice).collect::<Vec<_>>().join(". ")
}

fn advice(op: &str) -> Option<&'static str> {
    Some(match op {
        "XlaCallModule" => {
            "XlaCallModule holds a StableHLO program, as JAX writes it, in place of TensorFlow ops; export the model \
             again from Keras with KERAS_BACKEND=tensorflow"
        }
        "PyFunc" | "PyFuncStateless" | "EagerPyFunc" => {
            "A PyFunc op calls Python code that is not in the file; write that part with TensorFlow ops"
        }
        _ if op.contains("Dataset") || op.starts_with("Iterator") || op.contains("Queue") => {
            "Datasets, iterators and queues are an input pipeline; feed the tensors that come out of it by name"
        }
        _ => return None,
    })
}
