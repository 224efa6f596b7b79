//! CSV and TSV files.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_data::{Content, Source};
use ringstep_tensor::{Bool, DType, Result, Tensor};

use crate::{assert_says, open_bytes, scan, strings};

fn table(text: impl AsRef<[u8]>) -> Result<Source> {
    open_bytes("t.csv", text)
}

fn numbers(table: &Source, columns: &[usize], dtype: DType) -> Result<Tensor> {
    let all = Vec::from_iter(0..columns.len());
    let (values, _) = scan(table, columns, &|block| {
        let Content::Text(cells) = &block.content else { panic!("expected text") };
        cells.numbers(&all, dtype)
    })?;
    Ok(values)
}

fn cells(table: &Source, column: usize) -> Tensor {
    scan(table, &[column], &|block| block.field(0)).unwrap().0
}

fn all_numbers(text: &str, dtype: DType) -> Result<Tensor> {
    let table = table(text)?;
    numbers(&table, &Vec::from_iter(0..table.fields().len()), dtype)
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let clean = "top speed,mass,kind\n1.5,-2000.25,\"a, b\"\n3,0.125,é\n";
    let utf16 = Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    let variants = [
        clean,
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        &clean.replace('\n', "\r"),
        &clean.replace('\n', ",\n"),
        &format!("Cars of 2024\n\n{}\n,,\n", clean.replace('\n', "\n\n")),
        &format!("Cars,,\nExported: today, at noon\n,,\n{clean}"),
        "sep=;\ntop speed;mass;kind\n1,5;-2.000,25;a, b\n3;0,125;é",
        "Top_Speed\tMASS\tKind\n1.5\t-2,000.25\ta, b\n3\t1.25e-1\té\n",
        "top speed | mass | kind\n1.5 | −2 000.25 | a, b\n3 | .125 | é\n",
        "kind,mass,top speed\n\"a, b\",\"-2000,25\",\"1,5\"\né,\"0,125\",3\n",
        ",top speed,mass,kind\n0,1.5,-2000.25,\"a, b\"\n1,3,0.125,é\n",
        "# top speed, mass, kind\n1.5, -2000.25,\"a, b\"\n+3, 0.125, \"é\"\n",
    ];
    for bytes in variants.iter().map(|text| text.as_bytes()).chain([&utf16[..]]) {
        let (table, shown) = (table(bytes).unwrap(), String::from_utf8_lossy(bytes));
        let [speed, mass, kind] = ["top speed", "mass", "kind"].map(|name| table.find(name).unwrap().expect(&shown));
        assert_eq!(
            (table.fields().len(), table.fields()[mass].dtype, table.fields()[kind].dtype),
            (3, DType::F64, DType::String),
            "{shown}"
        );
        let expected = Tensor::new([2, 2], &[1.5f32, -2000.25, 3.0, 0.125]).unwrap();
        assert_eq!(numbers(&table, &[speed, mass], DType::F32).unwrap(), expected, "{shown}");
        assert_eq!(cells(&table, kind), strings(&["a, b", "é"]), "{shown}");
    }
}

#[test]
fn the_first_row_is_a_header_only_if_it_looks_like_one() {
    for (text, names, rows) in [
        ("1,2,3\n4,5,6\n", "1 2 3", 2),
        ("1,5;2,5\n3,5;4,5\n", "1 2", 2),
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", "1 2 3", 2),
        ("5.1,oops,3.3\n4.9,3.0,1.0\n", "1 2 3", 2),
        ("1,NA\n2,3\n", "1 2", 2),
        ("7,,,\n1,2,3,4\n", "1 2 3 4", 2),
        ("good film,pos\nbad film,neg\nfine,pos\n", "1 2", 3),
        ("text,label\nbad film,neg\n", "text label", 1),
        ("0,1,label\n7,8,9\n", "0 1 label", 1),
        ("0,1,2\n0.5,1.0,2.0\n", "0 1 2", 1),
        (",0,1\n0,7,8\n", "0 1", 1),
        ("id,tags\n1,a|b\n2,c|d\n", "id tags", 2),
        ("x\n1\n\n2\n", "x", 2),
        ("x,y\n", "x y", 0),
    ] {
        let table = table(text).unwrap();
        let found = Vec::from_iter(table.fields().iter().map(|field| &field.name[..])).join(" ");
        assert_eq!((&*found, cells(&table, 0).count()), (names, rows), "{text}");
        assert_eq!(table.has_header(), !names.starts_with('1'), "{text}");
    }
}

#[test]
fn what_is_missing_or_ambiguous_is_an_error_with_its_place() {
    for (text, phrase) in [
        ("a,b\r\n\r\n1,2\r\n3,\r\n", "t.csv: line 4, column `b`: the cell is empty"),
        ("a,b\r1,2\rNaN,3\r", "line 3, column `a`: \"NaN\" is a missing value"),
        ("a\n1\n\"\"\n2\n", "line 3, column `a`: the cell is empty"),
        ("a,b\n1,2\n3,inf\n", "\"inf\" is not a number"),
        ("a,b\n1,2\n3,1e39\n", "does not fit in float32"),
        ("a,b\n1,\"1,500\"\n", "could be a decimal or be in thousands"),
        ("a;b\n0,5;1.500\n", "could be a decimal or be in thousands"),
        ("a;b\n1;0,5\n2;0.5\n", "line 3, column `b`: \"0.5\" has another decimal mark"),
        ("a\n1,5\n2,5\n", "line 1: expected 2 fields"),
        ("a,b\n1,2\n3\n4,5\n", "line 3: expected 2 fields separated by ',', but found 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "but found 3"),
        ("a,b\n1,\"x\n2,y\n", "line 2: a quote is opened and not closed"),
        ("a,b;c\nd,e;f\n", "the separator could be"),
        ("0,1,2\n3,4,5\n", "could be a header or data"),
        ("\n\n", "no rows"),
    ] {
        assert_says!(all_numbers(text, DType::F32), phrase);
    }
    assert_says!(table(b"a,b\n1,caf\xe9\n"), "line 2 holds a byte that is not UTF-8");
}

#[test]
fn lines_count_from_the_top_of_the_file() {
    let table = table("Title\r\n\r\nid,text\r\n1,\"two\r\nlines\"\r\n\r\n2,x\r\n").unwrap();
    let (_, places) = scan(&table, &[1], &|block| block.field(0)).unwrap();
    assert_eq!([places.name(0), places.name(1)], ["line 4", "line 7"]);
}

#[test]
fn integers_are_exact_or_refused() {
    let exact = all_numbers("a\n9007199254740993\n3.0\nTRUE\n", DType::I64).unwrap();
    assert_eq!(exact.values::<i64>().unwrap(), [9007199254740993, 3, 1]);
    assert_eq!(all_numbers("a\n18446744073709551615\n", DType::U64).unwrap().values::<u64>().unwrap(), [u64::MAX]);
    assert_eq!(all_numbers("a\nFalse\n1\n", DType::Bool).unwrap().values::<Bool>().unwrap(), [Bool(0), Bool(1)]);
    assert_says!(all_numbers("a\n1.5\n", DType::I32), "is not a whole number");
    for (cell, dtype) in [("256", DType::U8), ("-1", DType::U64), ("2", DType::Bool), ("1e17", DType::I64)] {
        assert_says!(all_numbers(&format!("a\n{cell}\n"), dtype), "does not fit");
    }
}

#[test]
fn an_exact_name_wins_and_two_loose_matches_are_refused() {
    let table = table("Age,AGE,x\n1,2,3\n").unwrap();
    assert_eq!(
        [table.find("AGE").unwrap(), table.find(" X").unwrap(), table.find("y").unwrap()],
        [Some(1), Some(2), None]
    );
    assert_says!(table.find("age"), "`Age` and `AGE`");
}

#[test]
fn decimals_round_as_the_standard_parser_does() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut cell = |_| {
        let value = random.random_range(-1.0..1.0) * 10f64.powi(random.random_range(0..12));
        format!("{value:.*}", random.random_range(1..18))
    };
    let cells = Vec::from_iter((0..14_000).map(&mut cell));
    let text: String = cells.chunks(7).map(|row| row.join(",") + "\n").collect();
    let expected = Vec::from_iter(cells.iter().map(|cell| cell.parse::<f64>().unwrap()));
    for text in [text.clone(), text.replace(',', ";").replace('.', ",")] {
        assert!(all_numbers(&text, DType::F64).unwrap() == Tensor::new([2000, 7], &expected).unwrap());
    }
}

#[test]
fn random_text_gives_a_whole_table_or_an_error_that_names_the_file() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let pieces = ["1", "0", "2.5", "é", "NA", "-", ",", ",", ";", "\t", "\"", " ", "\n", "\n", "\r"];
    for _ in 0..500 {
        let text: String = (0..random.random_range(1..20)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        match all_numbers(&text, DType::F32) {
            Ok(tensor) => assert!(tensor.values::<f32>().unwrap().iter().all(|value| value.is_finite())),
            Err(error) => assert!(error.message().contains("t.csv"), "{text:?}: {error}"),
        }
    }
}

#[test]
fn quoted_cells_survive_wherever_a_block_ends() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for end in ["\n", "\r\n", "\r"] {
        let mut cell = |_| {
            String::from_iter(
                ["a"]
                    .into_iter()
                    .chain((0..4).map(|_| *["\"", ",", "\n", "\r\n", "é"].choose(&mut random).unwrap()))
                    .chain(["z"]),
            )
        };
        let texts = Vec::from_iter((0..100).map(&mut cell));
        let rows = texts.iter().map(|text| format!("1,a\"b\"c,\"{}\"{end}", text.replace('"', "\"\"")));
        let table = table(format!("id,height,text{end}{}", String::from_iter(rows))).unwrap();
        assert_eq!(cells(&table, 2), strings(&Vec::from_iter(texts.iter().map(String::as_str))));
    }
}

#[test]
fn a_mark_that_first_comes_far_down_is_never_misread() {
    let head = format!("a;b\n{}", format!("1;2{}\n", " ".repeat(1 << 10)).repeat(1100));
    let values = all_numbers(&format!("{head}1,5;3\n"), DType::F32).unwrap();
    assert_eq!(values.values::<f32>().unwrap()[2200..], [1.5, 3.0]);
    assert_says!(all_numbers(&format!("{head}1.500;3\n"), DType::F32), "line 1102, column `a`");
}
