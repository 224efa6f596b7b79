//! Cutting strings into tokens, and joining tokens again.

use ringstep_tensor::{ByteString, Result, Tensor, ensure};

use crate::{check_size, is_space};

/// Rows of strings: all of them, and where each row begins and the last ends.
pub struct Rows {
    /// The strings of one row after another.
    pub strings: Vec<ByteString>,
    /// Starts at 0.
    pub splits: Vec<usize>,
}

impl Rows {
    fn of<T>(items: impl IntoIterator<Item = T>, mut fill: impl FnMut(T, &mut Vec<ByteString>)) -> Self {
        let mut rows = Self { strings: Vec::new(), splits: vec![0] };
        for item in items {
            fill(item, &mut rows.strings);
            rows.splits.push(rows.strings.len());
        }
        rows
    }

    /// The strings as a vector, and the splits.
    pub fn into_parts(self) -> Result<(Tensor, Vec<usize>)> {
        Ok((Tensor::from_strings([self.strings.len()], self.strings)?, self.splits))
    }
}

/// Cuts at each of the bytes in `delimiters`, or between all bytes if there are none. An empty string has no tokens.
pub fn split_at_any(texts: &[ByteString], delimiters: &[u8], skips_empty: bool) -> Rows {
    let mut is_delimiter = [false; 256];
    delimiters.iter().for_each(|&byte| is_delimiter[usize::from(byte)] = true);
    Rows::of(texts, |text, tokens| match delimiters {
        [] => tokens.extend(text.chunks(1).map(ByteString::from)),
        _ if text.is_empty() => {}
        _ => {
            let parts = text.split(|&byte| is_delimiter[usize::from(byte)]);
            tokens.extend(parts.filter(|part| !(skips_empty && part.is_empty())).map(ByteString::from));
        }
    })
}

/// Cuts each string at most `cuts` times at `separator`, or at runs of spaces if that is empty.
pub fn split(texts: &[ByteString], separator: &[u8], cuts: usize) -> Rows {
    if separator.is_empty() && cuts > 0 {
        return Rows::of(texts, |text, tokens| split_words(text, cuts, tokens));
    }
    let finder = memchr::memmem::Finder::new(separator);
    Rows::of(texts, |text, tokens| {
        let mut start = 0;
        for at in finder.find_iter(text).take(cuts) {
            tokens.push(text[start..at].into());
            start = at + separator.len();
        }
        tokens.push(text[start..].into());
    })
}

fn split_words(mut rest: &[u8], cuts: usize, tokens: &mut Vec<ByteString>) {
    let run =
        |text: &[u8], of_spaces: bool| text.iter().position(|&byte| is_space(byte) != of_spaces).unwrap_or(text.len());
    for _ in 0..cuts {
        rest = &rest[run(rest, true)..];
        if rest.is_empty() {
            return;
        }
        let word;
        (word, rest) = rest.split_at(run(rest, false));
        tokens.push(word.into());
    }
    tokens.push(rest[run(rest, true)..].into());
}

/// How runs of neighbouring tokens are joined.
#[allow(missing_docs)]
pub struct NGrams<'a> {
    pub widths: Vec<usize>,
    pub separator: &'a [u8],
    /// What stands before a row's first token, and after its last.
    pub pads: [&'a [u8]; 2],
    /// The most pads on each side. There are always fewer than fill a whole n-gram.
    pub padding: usize,
    /// Whether a row that is too short for any width becomes one n-gram.
    pub keeps_short_rows: bool,
}

impl NGrams<'_> {
    /// The width, the pads on each side and the number of each kind of n-gram in a row of this length.
    fn kinds(&self, length: usize) -> impl Iterator<Item = [usize; 3]> {
        let regular = self.widths.iter().map(move |&width| {
            let pads = self.padding.min(width - 1);
            [width, pads, (length + 2 * pads + 1).saturating_sub(width)]
        });
        let is_short = self.keeps_short_rows && length > 0 && regular.clone().all(|kind| kind[2] == 0);
        regular.chain(is_short.then(|| [length + 2 * self.padding, self.padding, 1]))
    }

    /// The n-grams of each row of tokens.
    pub fn of(&self, tokens: &[ByteString], splits: &[usize]) -> Result<Rows> {
        let is_fit = |&width: &usize| (1..=i32::MAX as usize).contains(&width);
        ensure!(
            !self.widths.is_empty() && self.widths.iter().all(is_fit),
            "the widths must be positive, not {:?}",
            self.widths
        );
        let rows = splits.windows(2).map(|pair| &tokens[pair[0]..pair[1]]);
        // Without a single token there are no n-grams, not even of pads.
        let kinds = |row: &[ByteString]| self.kinds(row.len()).filter(|_| !tokens.is_empty());
        let (mut count, mut bytes) = (0usize, 0usize);
        for row in rows.clone() {
            let own: usize = row.iter().map(|token| token.len()).sum();
            for [width, pads, number] in kinds(row) {
                let between = width.saturating_mul(number).saturating_mul(self.separator.len().max(1));
                let padding = pads.saturating_mul(pads).saturating_mul(self.pads[0].len() + self.pads[1].len());
                count = count.saturating_add(number);
                bytes = [between, padding, own.saturating_mul(width.min(number))]
                    .into_iter()
                    .fold(bytes, usize::saturating_add);
            }
        }
        check_size(count, bytes)?;
        Ok(Rows::of(rows, |row, out| {
            for [width, pads, number] in kinds(row) {
                let token = |at: usize| {
                    at.checked_sub(pads).map_or(self.pads[0], |at| row.get(at).map_or(self.pads[1], |token| token))
                };
                out.extend(
                    (0..number).map(|first| ByteString::joined((first..first + width).map(token), self.separator)),
                );
            }
        }))
    }
}
