//! Reads the Huffman codes of a sequential scan. Whatever is irregular gives `None`.

use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use libjpeg_turbo_rs::common::quant_table::ZIGZAG_ORDER;

use super::transform::Block;

/// Zeros after a segment, so that whole words can be read ahead of its last bit.
const PADDING: usize = 16;

/// Fills `segment` with the bytes up to the next marker, without their stuffing, and moves `scan` to that marker.
pub(super) fn next_segment(scan: &mut &[u8], segment: &mut Vec<u8>) {
    segment.clear();
    loop {
        let end = memchr::memchr(0xff, scan).unwrap_or(scan.len());
        segment.extend_from_slice(&scan[..end]);
        *scan = &scan[end..];
        let [0xff, 0, rest @ ..] = *scan else { return segment.extend([0; PADDING]) };
        segment.push(0xff);
        *scan = rest;
    }
}

/// The bits of a segment. Between codes there are always enough at hand to look the next one up, so the refill does not
/// delay that, and it has no branch to mispredict.
pub(super) struct Bits<'a> {
    segment: &'a [u8],
    next_byte: usize,
    /// From the top bit down.
    ahead: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    #[inline(always)]
    pub fn of(segment: &'a [u8]) -> Option<Self> {
        let mut bits = Self { segment, next_byte: 0, ahead: 0, count: 0 };
        bits.refill().map(|()| bits)
    }

    /// How many have not been read, unless too many were.
    #[inline(always)]
    pub fn left(&self) -> Option<usize> {
        (8 * (self.segment.len() - PADDING)).checked_sub(8 * self.next_byte - self.count as usize)
    }

    /// Afterwards there are at least 56, of which a code and its number take at most 31.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let word = self.segment.get(self.next_byte..self.next_byte + 8)?.try_into().ok()?;
        self.ahead |= u64::from_be_bytes(word) >> self.count;
        self.next_byte += (self.count as usize ^ 63) / 8;
        self.count |= 56;
        Some(())
    }

    #[inline(always)]
    fn peek(&self) -> u16 {
        (self.ahead >> 48) as u16
    }

    #[inline(always)]
    fn skip(&mut self, len: u32) {
        (self.ahead, self.count) = (self.ahead << len, self.count - len);
    }

    /// The next symbol, and the number that follows it, whose length is the symbol's low half.
    #[inline(always)]
    fn symbol(&mut self, table: &HuffmanTable) -> Option<(u8, i16)> {
        let (symbol, len) = table.lookup(self.peek()).ok()?;
        self.refill()?;
        self.skip(len.into());
        let size = u32::from(symbol & 15);
        let (digits, is_positive) = ((self.ahead >> 1 >> (63 - size)) as i32, self.ahead >> 63 == 1);
        self.skip(size);
        Some((symbol, if is_positive { digits } else { digits + 1 - (1 << size) } as i16))
    }

    /// The next block, whose first coefficient is relative to that of the last one, `level`.
    #[inline(always)]
    pub fn block(&mut self, [dc, ac]: [&HuffmanTable; 2], level: &mut i16, block: &mut Block) -> Option<()> {
        const SIXTEEN_ZEROS: u8 = 0xf0;
        let (0..16, change) = self.symbol(dc)? else { return None };
        (*level, *block) = (level.wrapping_add(change), [0; 64]);
        block[0] = *level;
        let mut at = 0;
        while at < 63 {
            // For a short code and number the table has both: the number, the zeros before it, and the bits they take.
            let (both, ..) = ac.lookup_combined(self.peek());
            let (symbol, number) = if both != 0 {
                self.refill()?;
                self.skip(u32::from(both as u8 & 15));
                (both as u8, both >> 8)
            } else {
                match self.symbol(ac)? {
                    (symbol, 0) if symbol != SIXTEEN_ZEROS => break,
                    found => found,
                }
            };
            at += usize::from(symbol >> 4) + 1;
            block[ZIGZAG_ORDER.get(at)? % 64] = number;
        }
        Some(())
    }
}
