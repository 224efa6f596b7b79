//! NumPy's files.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use rand::{Rng, SeedableRng};
use ringstep_data::OutputFormat;
use ringstep_tensor::{DType, Tensor};

use crate::{assert_says, read, read_bytes, strings, write_to};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn npy(descr: &str, shape: &str, elements: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), elements].concat()
}

#[test]
fn every_dtype_reads_the_same_however_it_is_stored() {
    let counting = Tensor::new([2, 3, 4], &Vec::from_iter(0..24i32)).unwrap();
    let words = Tensor::from_strings([2, 3, 4], (0..24).map(|number| format!("é{number}").into()).collect()).unwrap();
    for (file, count) in [("stored.npz", 15), ("deflated.npz", 16), ("fortran.npz", 16), ("big_endian.npz", 16)] {
        let arrays = read(&fixture(file)).unwrap();
        assert_eq!(arrays.len(), count);
        for (name, tensor) in arrays {
            let expected = DType::from_name(&name).map_or(words.clone(), |dtype| counting.cast(dtype).unwrap());
            assert_eq!(tensor, expected, "{file}: {name}");
        }
    }
}

#[test]
fn scalars_and_empty_things_are_ordinary() {
    assert_eq!(read(&fixture("empty.npz")).unwrap(), []);
    let values = Vec::from_iter(read(&fixture("edges.npz")).unwrap().into_iter().map(|(_, tensor)| tensor));
    assert_eq!(values, [Tensor::scalar(2.5f32), Tensor::zeros(DType::I32, [0, 3]).unwrap(), strings(&["", "a\0b"])]);
    let single = read_bytes("labels.npy", npy("|u1", "(2L,)", &[4, 5])).unwrap();
    assert_eq!(single, [("labels".into(), Tensor::vector(&[4u8, 5]))]);
}

#[test]
fn written_arrays_have_the_bytes_that_numpy_writes() {
    let members = |archive: Vec<u8>| {
        let mut archive = zip::ZipArchive::new(Cursor::new(archive)).unwrap();
        Vec::from_iter((0..archive.len()).map(|at| {
            let (mut member, mut bytes) = (archive.by_index(at).unwrap(), Vec::new());
            member.read_to_end(&mut bytes).unwrap();
            (member.name_raw().to_vec(), bytes)
        }))
    };
    let mut ours = Vec::new();
    write_to(&mut ours, OutputFormat::Npz, &read(&fixture("stored.npz")).unwrap()).unwrap();
    assert_eq!(members(ours), members(fs::read(fixture("stored.npz")).unwrap()));
}

#[test]
fn what_is_not_supported_is_named() {
    assert_says!(read(&fixture("objects.npy")), "objects.npy: it holds pickled Python objects");
    assert_says!(read(&fixture("structured.npy")), "structured arrays");
    assert_says!(read(&fixture("dates.npy")), "dates");
    assert_says!(read("/dev/null".as_ref()), "not a regular file");
    assert_says!(read_bytes("book.XLSX", "PK\x03\x04"), "spreadsheet");
    assert_says!(read_bytes("text.npz", "a,b\n1,2\n"), "does not start as NumPy's files do");
}

#[test]
fn sizes_that_a_file_only_claims_are_not_allocated() {
    assert_says!(read_bytes("a.npy", npy("<f4", "(1000000, 1000000)", &[0; 8])), "needs 4000000000000 bytes");
    assert_says!(read_bytes("a.npy", npy("<f4", "(4294967296, 4294967296)", &[])), "beyond the limit");
    assert_says!(read_bytes("a.npy", npy("|S0", "(1000000000000,)", &[])), "may expand only");
    assert_says!(read_bytes("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "header is truncated or corrupt");

    // The archive's directory agrees with the header on 3 GB that are not there.
    let header = npy("|u1", "(3000000000,)", &[]);
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
    writer.write_all(&header).unwrap();
    let mut bomb = writer.finish().unwrap().into_inner();
    let size_field = bomb.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap() + 24;
    bomb[size_field..][..4].copy_from_slice(&(3_000_000_000 + header.len() as u32).to_le_bytes());
    assert_says!(read_bytes("bomb.npz", bomb), "may expand only");
}

#[test]
fn a_damaged_archive_never_gives_other_values() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for file in ["stored.npz", "deflated.npz"] {
        let (clean, expected) = (fs::read(fixture(file)).unwrap(), read(&fixture(file)).unwrap());
        for _ in 0..40 {
            let (mut bytes, at) = (clean.clone(), random.random_range(0..clean.len()));
            assert_says!(read_bytes(file, &clean[..at]), file);
            bytes[at] ^= random.random_range(1..=255);
            // No checksum covers names.
            for (_, tensor) in read_bytes(file, bytes).unwrap_or_default() {
                assert!(expected.iter().any(|(_, original)| *original == tensor), "{file}: byte {at}");
            }
        }
    }
}
