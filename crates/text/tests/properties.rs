//! Seeded properties of tables, and of the readers of untrusted text.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_format::proto::{Example, Feature, FeatureKind, Features, Int64List, Message};
use ringstep_tensor::{Code, DType, Tensor};
use ringstep_text::csv::Dialect;
use ringstep_text::example::{Layout, Wanted, read_features};
use ringstep_text::parts::in_turn;
use ringstep_text::pattern::Pattern;
use ringstep_text::table::{Buckets, Kind, RowType, Table, Vocabulary};
use ringstep_text::tokens::NGrams;
use ringstep_text::unicode::{Encoding, OnError};

fn text_of(random: &mut ChaCha8Rng, alphabet: &str, longest: usize) -> String {
    let letters = Vec::from_iter(alphabet.chars());
    (0..random.random_range(0..=longest)).map(|_| letters.choose(random).unwrap()).collect()
}

#[test]
fn a_table_is_a_map_also_after_an_export() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for is_dense in [false, true] {
        let new = || {
            let buckets = Buckets::new(&Tensor::scalar(-1i64), Some(&Tensor::scalar(-2i64)), 4, 0.8).unwrap();
            let kind = if is_dense { Kind::Dense(buckets) } else { Kind::Mutable };
            Table::new(RowType::scalar(DType::I64), RowType { dtype: DType::String, shape: [2].into() }, kind).unwrap()
        };
        let (mut table, mut map, absent) = (new(), BTreeMap::new(), Tensor::zeros(DType::String, [2]).unwrap());
        for _ in 0..500 {
            let key = Tensor::scalar(random.random_range(0..40i64) * 8);
            match random.random_range(0..8) {
                0 => {
                    let [keys, values] = std::mem::replace(&mut table, new()).export().unwrap();
                    table.import(&keys, &values).unwrap();
                }
                1 | 2 => {
                    table.remove(&key).unwrap();
                    map.remove(&key.item::<i64>().unwrap());
                }
                3 | 4 => {
                    let value = Tensor::from_strings([2], [0, 1].map(|_| text_of(&mut random, "ab", 20).into()).into())
                        .unwrap();
                    table.insert(&key, &value).unwrap();
                    map.insert(key.item::<i64>().unwrap(), value);
                }
                _ => {}
            }
            assert_eq!(&table.find(&key, &absent, &in_turn).unwrap(), map.get(&key.item().unwrap()).unwrap_or(&absent));
            assert_eq!(table.size(), map.len());
        }
    }
}

#[test]
fn examples_read_as_they_were_written_and_damage_is_survived() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let wanted = [Wanted { name: "b".into(), dtype: DType::I64, layout: Layout::Ragged }];
    for _ in 0..2000 {
        let lists = ["a", "b", "c"].map(|name| {
            let value = Vec::from_iter(
                (0..random.random_range(0..5)).map(|_| random.random::<i64>() >> random.random_range(0..64)),
            );
            (name.to_string(), value)
        });
        let feature = lists
            .clone()
            .map(|(name, value)| (name, Feature { kind: Some(FeatureKind::Int64List(Int64List { value })) }));
        let mut record = Example { features: Some(Features { feature: feature.into() }) }.encode_to_vec();
        let read = |record: &[u8]| read_features(&[record.into()], &wanted, false, &in_turn);
        assert_eq!(read(&record).unwrap()[0].values, Tensor::vector(&lists[1].1));
        let at = random.random_range(0..record.len());
        record[at] = random.random();
        assert!(read(&record).err().is_none_or(|error| error.code() == Code::InvalidArgument));
    }
}

#[test]
fn any_pattern_compiles_or_is_refused_and_a_quoted_one_matches_itself() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..1500 {
        let source = text_of(&mut random, r"\\[]^-:(){}?*+|.,<>&~pPxdbé01a", 8);
        match Pattern::compiled(source.as_bytes(), false) {
            Ok(pattern) => {
                assert_eq!(pattern.replace(&[source.clone().into()], br"\0", true).unwrap(), [source.as_str().into()])
            }
            Err(error) => assert_eq!(error.code(), Code::InvalidArgument),
        }
        assert!(Pattern::compiled(format!(r"\Q{source}").as_bytes(), true).unwrap().matches(source.as_bytes()));
    }
}

#[test]
fn quoted_fields_come_back() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let (dialect, defaults) = (
        Dialect { delimiter: b',', has_quotes: true, missing: b"", selected: &[] },
        [0; 3].map(|_| Tensor::string("")),
    );
    for _ in 0..2000 {
        let fields = [0; 3].map(|_| text_of(&mut random, "a,\"\n", 5));
        let line = fields.each_ref().map(|field| format!("\"{}\"", field.replace('"', "\"\""))).join(",");
        assert_eq!(dialect.read(&Tensor::string(line), &defaults).unwrap(), fields.map(Tensor::string));
    }
}

#[test]
fn each_encoding_decodes_what_it_encodes() {
    let mut random = ChaCha8Rng::seed_from_u64(4);
    for name in ["UTF-8", "UTF-16-BE", "UTF-32-BE"].repeat(300) {
        let (encoding, codes) = (Encoding::named(name).unwrap(), [0; 6].map(|_| random.random::<char>() as i32));
        let (mut decoded, bytes) = (Vec::new(), encoding.encode(&codes, OnError::Fail).unwrap());
        encoding.decode(&bytes, OnError::Fail, false, |code, _| decoded.push(code)).unwrap();
        assert_eq!(decoded, codes);
    }
}

#[test]
fn a_vocabulary_reads_the_same_with_any_line_ends() {
    let read = |file: &str| {
        Vocabulary { fields: [-2, -1], delimiter: b'\t', lines: None, offset: 0 }
            .read(file.as_bytes(), [DType::String, DType::I64])
    };
    for file in ["a b\nc\n", "a b\r\nc\r\n", "a b\r\nc"] {
        assert_eq!(read(file).unwrap(), read("a b\nc").unwrap());
    }
    assert_eq!(read("a\n\nc").unwrap_err().message(), "line 2: it is empty");
}

#[test]
fn absurd_sizes_are_refused_before_they_are_allocated() {
    let most = i32::MAX as usize;
    let ngrams =
        NGrams { widths: vec![most], separator: b" ", pads: [b"<", b">"], padding: most, keeps_short_rows: false };
    assert_eq!(ngrams.of(&["a".into()], &[0, 1]).err().unwrap().code(), Code::ResourceExhausted);
    let kind = Kind::Dense(Buckets::new(&Tensor::scalar(0i64), None, 1 << 50, 0.8).unwrap());
    let table = Table::new(RowType::scalar(DType::I64), RowType::scalar(DType::I64), kind).unwrap();
    assert_eq!(table.export().unwrap_err().code(), Code::ResourceExhausted);
}
