//! Writing results.

use std::fs;

use ringstep_data::{OutputFormat, Writer, write};
use ringstep_tensor::{Bool, Complex32, DType, Result, Tensor};

use crate::{assert_says, read, strings, write_to};

fn text(format: OutputFormat, arrays: &[(&str, Tensor)]) -> Result<String> {
    let (mut out, arrays) = (Vec::new(), Vec::from_iter(arrays.iter().map(|(name, t)| (name.to_string(), t.clone()))));
    let result = write_to(&mut out, format, &arrays);
    assert!(result.is_ok() || out.is_empty(), "a refusal writes nothing");
    result.map(|()| String::from_utf8(out).unwrap())
}

fn samples() -> [(&'static str, Tensor); 5] {
    [
        ("p", Tensor::new([2, 1, 2], &[0.1f32, 1e-30, f32::NAN, f32::NEG_INFINITY]).unwrap()),
        ("id", Tensor::vector(&[u64::MAX, 0])),
        ("ok", Tensor::vector(&[Bool(1), Bool(0)])),
        ("z", Tensor::vector(&[Complex32::new(-1.0, 2.0), Complex32::new(0.5, -1.0)])),
        ("word", strings(&["a,\"b\"", "é"])),
    ]
}

#[test]
fn csv_spreads_trailing_axes_over_columns() {
    let expected = "p_0,p_1,id,ok,z,word\n\
                    0.1,1e-30,18446744073709551615,true,(-1+2j),\"a,\"\"b\"\"\"\n\
                    NaN,-inf,0,false,(0.5-1j),é\n";
    assert_eq!(text(OutputFormat::Csv, &samples()).unwrap(), expected);
}

#[test]
fn json_nests_lists() {
    let expected = concat!(
        r#"{"p":[[[0.1,1e-30]],[["NaN","-Infinity"]]],"id":[18446744073709551615,0],"ok":[true,false],"#,
        r#""z":[[-1.0,2.0],[0.5,-1.0]],"word":["a,\"b\"","é"]}"#,
    );
    assert_eq!(text(OutputFormat::Json, &samples()).unwrap().trim_end(), expected);
}

#[test]
fn text_cannot_become_a_formula() {
    let cells = strings(&["=1+1", " @SUM(A1)", "-2+3", "+x", "\t=1", "-1", "a=b"]);
    let expected = "'=name\n'=1+1\n' @SUM(A1)\n'-2+3\n'+x\n'\t=1\n-1\na=b\n";
    assert_eq!(text(OutputFormat::Csv, &[("=name", cells)]).unwrap(), expected);
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    let (pair, grid) = (Tensor::vector(&[1, 2]), Tensor::zeros(DType::F32, [2, 2]).unwrap());
    assert_says!(text(OutputFormat::Csv, &[("a", pair.clone()), ("b", Tensor::scalar(1))]), "not rows of one table");
    assert_says!(text(OutputFormat::Csv, &[("a", grid), ("a_0", pair.clone())]), "two columns would be named `a_0`");
    assert_says!(text(OutputFormat::Json, &[("a", pair.clone()), ("a", pair)]), "two outputs");
    assert_says!(text(OutputFormat::Json, &[("a", Tensor::string([0xff]))]), "not text");
    assert_says!(OutputFormat::from_path("out.txt".as_ref()), "must end in .npz, .csv or .json");
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("out.NPZ");
    let arrays = samples().map(|(name, tensor)| (format!("scope/{name}:0"), tensor));
    write(&path, &arrays).unwrap();
    assert_says!(write(&path, &[("s".into(), Tensor::string("ends\0"))]), "ends in a zero byte");
    assert_eq!(read(&path).unwrap(), arrays);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    assert_says!(write(&scratch.path().join("absent/out.csv"), &arrays), "cannot write in its folder");
}

#[test]
fn batches_are_written_as_the_whole_is() {
    let (scratch, whole) = (tempfile::tempdir().unwrap(), samples().map(|(name, tensor)| (name.to_owned(), tensor)));
    for name in ["out.npz", "out.csv", "out.json"] {
        let path = scratch.path().join(name);
        let (mut streamed, format) = (Vec::new(), OutputFormat::from_path(&path).unwrap());
        for mut writer in [Writer::create(&path).unwrap(), Writer::to_stream(&mut streamed, format)] {
            for rows in [0..1, 1..1, 1..2] {
                writer.push(&whole.clone().map(|(name, tensor)| (name, tensor.rows(rows.clone()).unwrap()))).unwrap();
            }
            writer.finish().unwrap();
        }
        let mut expected = Vec::new();
        write_to(&mut expected, format, &whole).unwrap();
        assert_eq!([fs::read(&path).unwrap(), streamed], [expected.clone(), expected]);
    }
}
