//! The sorted table that a checkpoint's index is stored as, in LevelDB's format.
//!
//! A file is data blocks, an index block that locates them, and a footer that locates the index block. A block is
//! entries whose keys share a prefix with the key before, then the offsets of the entries that share none.

use std::borrow::Cow;

use prost::encoding::{decode_varint, encode_varint};
use ringstep_tensor::{Error, Result, error};

use super::encoding::{mask, verify};

/// Keys and values, in increasing order of key.
pub type Rows = Vec<(Vec<u8>, Vec<u8>)>;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
/// The footer's room for two block handles, before the magic number.
const HANDLES_LENGTH: usize = 40;
const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;
/// TensorFlow's own block size.
const BLOCK_BYTES: usize = 256 << 10;
/// How many decoded bytes one byte of the file may stand for. Snappy gives 22 at most, and shared prefixes 16.
const MAX_EXPANSION: usize = 512;

fn corrupt(cause: &str) -> Error {
    error!(DataLoss, "{cause}, so the file is truncated or corrupt")
}

/// Every row of a table, after checking each block's checksum.
pub fn decode(file: &[u8]) -> Result<Rows> {
    let footer = file.strip_suffix(&MAGIC).and_then(<[u8]>::split_last_chunk::<HANDLES_LENGTH>);
    let (blocks, handles) = footer.ok_or_else(|| corrupt("the footer is missing"))?;
    let mut handles = &handles[..];
    let _metadata_handle = (number(&mut handles)?, number(&mut handles)?);

    let mut decoder = Decoder { blocks, budget: file.len().saturating_mul(MAX_EXPANSION) };
    let (mut index, mut rows) = (Rows::new(), Rows::new());
    decoder.append_rows(handles, &mut index)?;
    for (_, handle) in index {
        decoder.append_rows(&handle, &mut rows)?;
    }
    Ok(rows)
}

fn number(bytes: &mut &[u8]) -> Result<usize> {
    decode_varint(bytes).ok().and_then(|value| value.try_into().ok()).ok_or_else(|| corrupt("a length is cut short"))
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).ok_or_else(|| corrupt("a block or entry runs past its end"))
}

struct Decoder<'a> {
    blocks: &'a [u8],
    budget: usize,
}

impl<'a> Decoder<'a> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| corrupt("the blocks expand beyond reason"))?;
        Ok(())
    }

    fn block(&mut self, mut handle: &[u8]) -> Result<Cow<'a, [u8]>> {
        let mut rest = self.blocks;
        take(&mut rest, number(&mut handle)?)?;
        let contents = take(&mut rest, number(&mut handle)?)?;
        let &[compression, crc @ ..] = rest.first_chunk::<5>().ok_or_else(|| corrupt("a block has no checksum"))?;
        self.spend(contents.len())?;
        verify(crc32c::crc32c_append(crc32c::crc32c(contents), &[compression]), u32::from_le_bytes(crc))?;
        let unreadable = |_| corrupt("a block does not decompress");
        match compression {
            UNCOMPRESSED => Ok(contents.into()),
            SNAPPY => {
                self.spend(snap::raw::decompress_len(contents).map_err(unreadable)?)?;
                Ok(snap::raw::Decoder::new().decompress_vec(contents).map_err(unreadable)?.into())
            }
            other => Err(error!(Unimplemented, "block compression number {other} is not supported")),
        }
    }

    fn append_rows(&mut self, handle: &[u8], rows: &mut Rows) -> Result<()> {
        let block = self.block(handle)?;
        let entries = block.split_last_chunk().and_then(|(rest, &restarts)| {
            rest.get(..rest.len().checked_sub((u32::from_le_bytes(restarts) as usize).checked_mul(4)?)?)
        });
        let mut entries = entries.ok_or_else(|| corrupt("a block is too short"))?;
        while !entries.is_empty() {
            let (shared, own, value) = (number(&mut entries)?, number(&mut entries)?, number(&mut entries)?);
            let previous = rows.last().map(|(key, _)| &key[..]);
            let key = [take(&mut previous.unwrap_or_default(), shared)?, take(&mut entries, own)?].concat();
            self.spend(shared)?;
            if previous.is_some_and(|previous| previous >= &key[..]) {
                return Err(corrupt("the keys are out of order"));
            }
            rows.push((key, take(&mut entries, value)?.to_vec()));
        }
        Ok(())
    }
}

/// The file for these rows.
pub fn encode(rows: &Rows) -> Vec<u8> {
    let (mut file, mut index) = (Vec::new(), Rows::new());
    let (mut first, mut bytes) = (0, 0);
    for (at, (key, value)) in rows.iter().enumerate() {
        bytes += key.len() + value.len();
        if bytes >= BLOCK_BYTES || at + 1 == rows.len() {
            index.push((key.clone(), append_block(&mut file, &rows[first..=at])));
            (first, bytes) = (at + 1, 0);
        }
    }
    let mut handles = [append_block(&mut file, &[]), append_block(&mut file, &index)].concat();
    handles.resize(HANDLES_LENGTH, 0);
    [&file[..], &handles, &MAGIC].concat()
}

/// Gives the block's handle. No key shares a prefix, so each entry is a restart point.
fn append_block(file: &mut Vec<u8>, rows: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let start = file.len();
    let mut restarts = Vec::new();
    for (key, value) in rows {
        restarts.push((file.len() - start) as u32);
        [0, key.len(), value.len()].into_iter().for_each(|length| encode_varint(length as u64, file));
        file.extend(key.iter().chain(value));
    }
    restarts.resize(rows.len().max(1), 0);
    restarts.push(restarts.len() as u32);
    file.extend(restarts.into_iter().flat_map(u32::to_le_bytes));

    let mut handle = Vec::new();
    [start, file.len() - start].into_iter().for_each(|number| encode_varint(number as u64, &mut handle));
    file.push(UNCOMPRESSED);
    file.extend(mask(crc32c::crc32c(&file[start..])).to_le_bytes());
    handle
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    fn rows(count: usize) -> Rows {
        (0..count).map(|row| (format!("layer/{row:06}").into_bytes(), vec![row as u8; row % 90])).collect()
    }

    #[test]
    fn tables_of_one_and_many_blocks_come_back() {
        for count in [0, 1, 2, 20_000] {
            assert_eq!(decode(&encode(&rows(count))).unwrap(), rows(count));
        }
    }

    /// A table of one data block, with a checksum that fits whatever the block holds.
    fn table_around(contents: &[u8], compression: u8) -> Vec<u8> {
        let mut file = [contents, &[compression]].concat();
        file.extend(mask(crc32c::crc32c(&file)).to_le_bytes());
        let mut handle = vec![0];
        encode_varint(contents.len() as u64, &mut handle);
        let mut handles = [vec![0, 0], append_block(&mut file, &[(b"z".to_vec(), handle)])].concat();
        handles.resize(HANDLES_LENGTH, 0);
        [&file[..], &handles, &MAGIC].concat()
    }

    fn block_contents(rows: &Rows) -> Vec<u8> {
        let mut block = Vec::new();
        append_block(&mut block, rows);
        block[..block.len() - 5].to_vec()
    }

    #[test]
    fn snappy_blocks_are_read_unless_they_claim_to_be_huge() {
        let compressed = snap::raw::Encoder::new().compress_vec(&block_contents(&rows(50))).unwrap();
        assert_eq!(decode(&table_around(&compressed, SNAPPY)).unwrap(), rows(50));
        let error = decode(&table_around(&[0xff, 0xff, 0xff, 0xff, 0x0f, 0], SNAPPY)).unwrap_err();
        assert!(error.message().contains("expand beyond reason"), "{error}");
    }

    #[test]
    fn damage_behind_a_valid_checksum_gives_sorted_rows_or_an_error() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let clean = block_contents(&rows(6));
        for _ in 0..3000 {
            let mut block = clean.clone();
            block[random.random_range(0..clean.len())] = random.random();
            match decode(&table_around(&block, UNCOMPRESSED)) {
                Ok(rows) => assert!(rows.is_sorted()),
                Err(error) => assert!(error.message().contains("corrupt"), "{error}"),
            }
        }
    }
}
