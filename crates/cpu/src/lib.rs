//! Runs scheduled graphs of primitives on CPU cores
