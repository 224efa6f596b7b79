//! The program's exit codes, streams and output formats. The Python tests compare its numbers with TensorFlow's.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const TASK: &str = "--data few.csv --label digit --loss sparse_categorical_crossentropy";

/// A folder with `few.csv`, in which the digits are called `even` and `odd`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let (folder, table) = (Self(tempfile::tempdir().unwrap()), example("test.csv"));
        let rename = |line: &str| {
            let (pixels, digit) = line.rsplit_once(',').unwrap();
            format!("{pixels},{}\n", digit.parse().map_or(digit, |digit: usize| ["even", "odd"][digit % 2]))
        };
        let few: String = std::fs::read_to_string(table).unwrap().lines().take(41).map(rename).collect();
        std::fs::write(folder.0.path().join("few.csv"), few).unwrap();
        folder
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringstep"));
        let arguments = line.split(' ').map(|word| if word == "MODEL" { example("model") } else { word.into() });
        command.current_dir(&self.0).args(arguments);
        command
    }

    /// Standard output and standard error.
    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let streams = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "{line}: {}", streams[1]);
        streams
    }

    #[track_caller]
    fn refuses(&self, code: i32, line: &str, naming: &str) {
        let [results, message] = self.exits(code, line);
        assert!(results.is_empty() && message.contains(naming), "{line}: {results}{message}");
        assert_eq!(self.0.path().read_dir().unwrap().count(), 1, "{line} left something behind");
    }
}

fn example(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/digits").join(name)
}

fn json(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

#[test]
fn inspect_prints_json() {
    let info = json(&Folder::new().exits(0, "inspect MODEL --json")[0]);
    let input = &info["signatures"]["serving_default"]["inputs"][0];
    assert_eq!(
        [&input["name"], &input["dtype"], &input["shape"]],
        [&json("\"pixels\""), &json("\"float32\""), &json("[null, 64]")]
    );
    assert_eq!(
        info["variables"][0],
        json(r#"{"name":"hidden/kernel","dtype":"float32","shape":[64,64],"trainable":true}"#)
    );
    assert_eq!(info["missing_ops"], json("[]"));
}

#[test]
fn a_model_is_trained_evaluated_and_run() {
    let folder = Folder::new();
    let [epochs, messages] =
        folder.exits(0, &format!("train MODEL {TASK} --output out --epochs 2 --validation few.csv --json"));
    assert!(messages.contains("hidden/kernel, hidden/bias, digit/kernel, digit/bias"), "{messages}");
    let epochs: Vec<_> = epochs.lines().map(json).collect();
    let keys = ["epoch", "loss", "examples", "seconds", "accuracy", "validation_loss", "validation_accuracy"];
    assert_eq!(Vec::from_iter(epochs[1].as_object().unwrap().keys()), keys);

    let evaluation = json(&folder.exits(0, &format!("evaluate out {TASK} --batch-size 32 --json"))[0]);
    assert_eq!(evaluation["loss"], epochs[1]["validation_loss"]);

    let [table, _] = folder.exits(0, "run out --input few.csv");
    assert_eq!(table.lines().count(), 41);
    assert!(table.lines().next().unwrap().ends_with("output_0_9,digit"), "{table}");
    let [object, _] = folder.exits(0, "run out --input few.csv --format json");
    assert_eq!(json(&object)["digit"].as_array().unwrap().len(), 40);
    folder.exits(0, "run out --input few.csv --output out.npz");
    assert_eq!(ringstep::Dataset::read(folder.0.path().join("out.npz")).unwrap().names(), ["output_0"]);
}

#[test]
fn explain_ends_each_plan_with_a_summary() {
    let [_, messages] = Folder::new().exits(0, "run MODEL --input few.csv --ignore digit --replicas 1 --explain");
    let summary = messages.lines().find_map(|line| line.strip_prefix("plan 1: ")).unwrap();
    let keys = summary.split(' ').map(|pair| pair.split_once('=').filter(|pair| pair.1.parse::<usize>().is_ok()));
    assert_eq!(
        Vec::from_iter(keys.map(|pair| pair.unwrap().0)),
        ["replicas", "kernels", "fallback_gathers", "arena_bytes"]
    );
}

#[test]
fn a_wrong_call_exits_with_2() {
    let folder = Folder::new();
    for (extra, naming) in [
        ("--step train_step", "--step"),
        ("--epochs 0", "--epochs"),
        ("--device tpu", "tpu"),
        ("--learning-rate -1", "learning rate"),
        ("--from-logits maybe", "--from-logits"),
    ] {
        folder.refuses(2, &format!("train MODEL {TASK} --output out {extra}"), naming);
    }
    folder.refuses(2, "train MODEL --data few.csv --output out", "--label");
    folder.refuses(2, "train MODEL --data few.csv --output out --step train_step --learning-rate 1", "--learning-rate");
}

#[test]
fn a_failure_exits_with_1_and_leaves_nothing() {
    let folder = Folder::new();
    folder.refuses(1, &format!("train MODEL {TASK} --output . --overwrite"), "would replace the input few.csv");
    folder.refuses(1, &format!("train MODEL {TASK} --output few.csv/out"), "few.csv/out");
    folder.refuses(1, "run MODEL --input few.csv --ignore digit --output ./few.csv", "would replace the input");
    folder.refuses(1, "run MODEL --input few.csv --ignore digit --output out.txt", ".npz");
    folder.refuses(1, "run MODEL --input absent.csv --signature predict", "no signature `predict`");
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (folder, train) = (Folder::new(), format!("train MODEL {TASK} --output out"));
    for line in ["inspect MODEL", &train, "run out --input few.csv"] {
        let (_, writer) = std::io::pipe().unwrap();
        let status = folder.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert!(status.success(), "{line}: {status}");
    }
}
