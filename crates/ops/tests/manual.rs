//! The manual's list of ops is the registry's. `UPDATE_EXPECT=1 cargo test -p ringstep-ops` rewrites it.

use ringstep_ops::OpDef;

const INTRODUCTION: &str = "\
Each has TensorFlow's arguments, attributes and defaults. An attribute value that is not supported is an error that
names it. `ringstep inspect` lists the ops that a model needs and that are missing here.

An argument's type is a dtype or the attribute that holds one; `N*T` is a list of `N` tensors. This page is generated
from the declarations in `crates/ops/src/families`.
";

#[test]
fn the_list_of_ops_is_current() {
    let mut ops = OpDef::all();
    ops.iter().for_each(|op| assert_eq!(op.signature().name, op.name()));
    // Only linking makes these.
    ops.retain(|op| !matches!(op.name(), "_Replicate" | "_CustomGradient"));
    let list: String = ops.iter().map(|op| format!("{}\n", op.declaration())).collect();
    let page =
        format!("# Ops\n\nringstep runs these {} TensorFlow ops.\n{INTRODUCTION}\n```text\n{list}```\n", ops.len());
    expect_test::expect_file!["../../../docs/ops.md"].assert_eq(&page);
}
