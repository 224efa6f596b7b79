//! Several files as one data set.

use std::fs;
use std::path::Path;

use ringstep_data::Source;

use crate::{assert_says, read, scan, strings};

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

const SHARDS: [(&str, &str); 5] = [
    ("b.csv", "Y;X\n4;3\n"),
    ("a.csv", "x,y\n1,2\n"),
    ("_SUCCESS", ""),
    ("README.md", "# Data\n"),
    ("about.json", "{}"),
];

#[test]
fn a_folder_or_a_pattern_gives_its_files_in_order_with_columns_matched_by_name() {
    let folder = folder(&SHARDS);
    for path in [folder.path(), &folder.path().join("*.csv")] {
        assert_eq!(read(path).unwrap(), [("x".into(), strings(&["1", "3"])), ("y".into(), strings(&["2", "4"]))]);
        let (_, places) = scan(&Source::open(&[path]).unwrap(), &[0], &|block| block.field(0)).unwrap();
        assert_eq!(places.name(1), format!("line 2 of {}", folder.path().join("b.csv").display()));
    }
    assert_says!(read(&folder.path().join("*.npz")), "no file matches");
}

#[test]
fn a_shard_that_differs_is_named() {
    for (name, text, phrase) in
        [("c.csv", "x,z\n1,2\n", "c.csv: it lacks `y`"), ("c.jsonl", "{}", "must have one format")]
    {
        assert_says!(read(folder(&[SHARDS[1], (name, text)]).path()), phrase);
    }
    assert_says!(read(folder(&[SHARDS[3]]).path()), "no images and no data files");
}

#[test]
fn the_fingerprint_follows_the_content_and_not_the_place() {
    let fingerprint = |path: &Path| Source::open(&[path]).unwrap().fingerprint().unwrap();
    let expected = fingerprint(folder(&SHARDS).path());
    assert_eq!(fingerprint(folder(&SHARDS[..2]).path()), expected);
    assert_ne!(fingerprint(folder(&[("b.csv", "Y;X\n4;4\n"), SHARDS[1]]).path()), expected);
}
