//! Writing an `.npz` file.

use std::io::{Seek, Write};

use ringstep_tensor::{Context, DType, Result, Tensor, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::array::CHUNK_BYTES;
use super::header::{self, Item};
use super::member::zip_error;
use crate::Rows;

/// Refuses strings that the format would change.
pub fn check_strings(name: &str, tensor: &Tensor) -> Result<()> {
    let survives = tensor.dtype() != DType::String || tensor.strings()?.iter().all(|string| string.last() != Some(&0));
    ensure!(survives, "`{name}`: a string ends in a zero byte, which NumPy's string arrays would drop");
    Ok(())
}

pub fn write_archive(out: impl Write + Seek, arrays: &[(String, Rows)]) -> Result<()> {
    let mut archive = ZipWriter::new(out);
    // NumPy too always makes room for 64-bit sizes.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, rows) in arrays {
        ensure!(name.len() < usize::from(u16::MAX) - ".npy".len(), "an array's name is too long for an .npz file");
        archive.start_file(format!("{name}.npy"), options).map_err(zip_error)?;
        write_array(&mut archive, rows).context(|| format!("`{name}`"))?;
    }
    Ok(archive.finish().map_err(zip_error)?.flush()?)
}

fn write_array(out: &mut impl Write, rows: &Rows) -> Result<()> {
    if rows.dtype() != DType::String {
        // NumPy has no bfloat16, and float32 holds each value exactly.
        let dtype = if rows.dtype() == DType::BF16 { DType::F32 } else { rows.dtype() };
        out.write_all(&header::encode(Item::Plain(dtype), rows.shape()))?;
        return rows.parts().try_for_each(|part| {
            Ok(part?.cast(dtype)?.bytes().chunks(CHUNK_BYTES).try_for_each(|chunk| out.write_all(chunk))?)
        });
    }
    let mut width = 1;
    for part in rows.parts() {
        width = part?.strings()?.iter().map(|string| string.len()).fold(width, usize::max);
    }
    out.write_all(&header::encode(Item::Bytes(width), rows.shape()))?;
    let padding = vec![0; width];
    rows.parts().try_for_each(|part| {
        let part = part?;
        let mut pieces = part.strings()?.iter().flat_map(|string| [&string[..], &padding[string.len()..]]);
        Ok(pieces.try_for_each(|piece| out.write_all(piece))?)
    })
}
