//! JSON Lines.

use ringstep_tensor::{DType, Result, Tensor};

use crate::{assert_says, open_bytes, scan, strings};

fn column(text: &str, name: &str, dtype: DType) -> Result<Tensor> {
    let source = open_bytes("t.jsonl", text)?;
    Ok(scan(&source, &[source.find(name)?.unwrap()], &|block| block.field(0)?.cast(dtype))?.0)
}

#[test]
fn keys_come_in_any_order_and_other_keys_may_hold_anything() {
    let text = "\u{feff}{\"x\": [[1, 2.5]], \"Kind\": \"\\u00e9\", \"n\": 9007199254740993, \"note\": null}\r\n\r\n\
                {\"note\": {\"a\": [1]}, \"n\": true, \"Kind\": \"\", \"x\": [[-3e2, 0]]}";
    assert_eq!(column(text, "x", DType::F32).unwrap(), Tensor::new([2, 1, 2], &[1.0f32, 2.5, -300.0, 0.0]).unwrap());
    assert_eq!(column(text, "kind", DType::String).unwrap(), strings(&["é", ""]));
    assert_eq!(column(text, "n", DType::I64).unwrap(), Tensor::vector(&[9007199254740993i64, 1]));
    assert_eq!(column("[1, 2]\n[3, 4]\n", "1", DType::I32).unwrap(), Tensor::new([2, 2], &[1, 2, 3, 4]).unwrap());
}

#[test]
fn what_is_missing_or_misshapen_is_an_error_with_its_place() {
    for (second, phrase) in [
        (r#"{"x": [1, null]}"#, "t.jsonl: line 3, column `x`: null is a missing value"),
        (r#"{"y": 1}"#, "line 3, column `x`: the key is missing"),
        (r#"{"x": [1, NaN]}"#, "line 3, character 11: NaN is a missing value"),
        (r#"{"x": [1]}"#, "its shape is not [2]"),
        (r#"{"x": [1, 2, 3]}"#, "its shape is not [2]"),
        (r#"{"x": 1}"#, "its shape is not [2]"),
        (r#"{"x": [1, "2"]}"#, "\"2\" is a string, not a number"),
        (r#"{"x": [1, 2], "x": [3, 4]}"#, "comes twice"),
        (r#"{"x": [1, 2]"#, "line 3, character"),
        ("[1, 2]", "expected an object"),
    ] {
        assert_says!(column(&format!("{{\"x\": [1, 2]}}\n\n{second}\n"), "x", DType::F32), phrase);
    }
    assert_says!(column("{\"y\": 1}\n{\"x\": 1, \"y\": 2}", "x", DType::F32), "line 1, column `x`: the key is missing");
    assert_says!(column(r#"[{"x": 1}]"#, "x", DType::F32), "one object on each line");
    assert_says!(column(&"[".repeat(100_000), "1", DType::F32), "recursion limit");
}
