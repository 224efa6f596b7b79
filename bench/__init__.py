"""The workloads, and the scripts that time other frameworks on them for `cargo xtask bench`."""
