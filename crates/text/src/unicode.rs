//! Code points, and the encodings that hold them.

use ringstep_tensor::{Result, bail, ensure};
use unicode_script::UnicodeScript;

use crate::quoted;

/// The ISO 15924 names of the scripts, in the order of ICU's numbers for them.
const SCRIPTS: &str = "\
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr Hira Knda \
    Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt Cans Yiii Tglg Hano \
    Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu Tfng Xpeo Bali Batk Blis Brah \
    Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali Latf Latg Lepc Lina Mand Maya Mero Nkoo \
    Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck \
    Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu \
    Nkgb Sarb Bass Dupl Elba Gran Kpel Loma Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr \
    Tang Wole Hluw Khoj Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm \
    Soyo Zanb Dogr Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith \
    Kawi Nagm Aran Gara Gukh Krai Onao Sunu Todr Tutg";

/// ICU's number for the script of each code point, or -1 for what is none.
pub fn scripts(codes: &[i32]) -> Vec<i32> {
    static NUMBERS: std::sync::LazyLock<[i32; 256]> = std::sync::LazyLock::new(|| {
        let mut numbers = [-1; 256];
        for (name, number) in SCRIPTS.split(' ').zip(0..) {
            unicode_script::Script::from_short_name(name)
                .into_iter()
                .for_each(|script| numbers[script as usize] = number);
        }
        numbers
    });
    let script =
        |code: i32| char::from_u32(code as u32).map_or(unicode_script::Script::Unknown, |letter| letter.script());
    codes
        .iter()
        .map(|&code| if (0..=char::MAX as i32).contains(&code) { NUMBERS[script(code) as usize] } else { -1 })
        .collect()
}

/// Whether a byte of UTF-8 begins a character.
pub fn is_start(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

/// The length of the first character, or 1 if the text does not begin with one.
pub(crate) fn first_length(text: &[u8]) -> usize {
    let first = text[..text.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    first.map_or(1, char::len_utf8)
}

/// A way to write code points as bytes.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Encoding {
    Utf8,
    /// Units of 2 or 4 bytes. Without a byte order, a mark at the start gives it.
    Wide {
        unit: usize,
        is_big_endian: Option<bool>,
    },
    /// One byte for each code point up to this one.
    Bytes(u8),
}

/// What becomes of an invalid character.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum OnError {
    Fail,
    Skip,
    Put(i32),
}

impl OnError {
    fn apply(self, describe: impl FnOnce() -> String) -> Result<Option<i32>> {
        match self {
            Self::Fail => bail!(InvalidArgument, "{}", describe()),
            Self::Skip => Ok(None),
            Self::Put(code) => Ok(Some(code)),
        }
    }
}

impl Encoding {
    /// The encoding with this name, in which only letters and digits count.
    pub fn named(name: &str) -> Result<Self> {
        let plain: String = name.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
        let (family, is_big_endian) = match (plain.strip_suffix("be"), plain.strip_suffix("le")) {
            (Some(family), _) => (family, Some(true)),
            (_, Some(family)) => (family, Some(false)),
            _ => (&plain[..], None),
        };
        Ok(match (family, is_big_endian) {
            ("utf8", None) => Self::Utf8,
            ("utf16", _) => Self::Wide { unit: 2, is_big_endian },
            ("utf32", _) => Self::Wide { unit: 4, is_big_endian },
            ("usascii" | "ascii", None) => Self::Bytes(0x7f),
            ("iso88591" | "latin1", None) => Self::Bytes(0xff),
            _ => bail!(
                Unimplemented,
                "the encoding '{name}' is not supported, only UTF-8, UTF-16, UTF-32, ASCII and Latin-1"
            ),
        })
    }

    /// Hands each code point to `visit`, with the position of its first byte.
    pub fn decode(
        self,
        text: &[u8],
        on_error: OnError,
        refuses_controls: bool,
        mut visit: impl FnMut(i32, usize),
    ) -> Result<()> {
        let mut found = |letter: Option<char>, at: usize| {
            let code = match letter.filter(|&letter| letter >= ' ' || !refuses_controls) {
                Some(letter) => Some(letter as i32),
                None => on_error.apply(|| format!("{} has an invalid character at byte {at}", quoted(text)))?,
            };
            code.into_iter().for_each(|code| visit(code, at));
            Ok(())
        };
        match self {
            Self::Bytes(last) => {
                text.iter().zip(0..).try_for_each(|(&byte, at)| found((byte <= last).then_some(byte.into()), at))
            }
            Self::Utf8 => {
                let mut start = 0;
                text.utf8_chunks().try_for_each(|chunk| {
                    chunk.valid().char_indices().try_for_each(|(at, letter)| found(Some(letter), start + at))?;
                    let invalid = start + chunk.valid().len();
                    start = invalid + chunk.invalid().len();
                    if start > invalid { found(None, invalid) } else { Ok(()) }
                })
            }
            Self::Wide { unit, is_big_endian } => {
                let read = |at: usize, is_big: bool| {
                    let (bytes, push) =
                        (text.get(at..at + unit)?.iter(), |code, byte: &u8| code << 8 | u32::from(*byte));
                    Some(if is_big { bytes.fold(0, push) } else { bytes.rfold(0, push) })
                };
                let marked = [true, false]
                    .into_iter()
                    .find(|&is_big| is_big_endian.is_none() && read(0, is_big) == Some(0xfeff));
                let is_big = is_big_endian.or(marked).unwrap_or(true);
                // A mark counts as part of the first character.
                let (mut start, mut at) = (0, if marked.is_some() { unit } else { 0 });
                while at < text.len() {
                    let letter = match unit {
                        2 => {
                            let units = [at, at + 2].into_iter().map_while(|at| Some(read(at, is_big)? as u16));
                            char::decode_utf16(units).next().and_then(Result::ok)
                        }
                        _ => read(at, is_big).and_then(char::from_u32),
                    };
                    found(letter, start)?;
                    at += letter.map_or(unit, |letter| unit.max(2 * letter.len_utf16()));
                    start = at;
                }
                Ok(())
            }
        }
    }

    /// Appends a code point in UTF-8, or in big-endian UTF-16 or UTF-32.
    pub fn append(self, code: i32, out: &mut Vec<u8>) {
        let letter = char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        match self {
            Self::Wide { unit: 2, .. } => {
                out.extend(letter.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes()))
            }
            Self::Wide { .. } => out.extend(u32::from(letter).to_be_bytes()),
            _ => out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }

    /// The string of some code points.
    pub fn encode(self, codes: &[i32], on_error: OnError) -> Result<Vec<u8>> {
        let mut out = Vec::with_capacity(codes.len());
        for &code in codes {
            let valid = match char::from_u32(code as u32) {
                Some(_) => Some(code),
                None => on_error.apply(|| format!("{code} is not a valid code point"))?,
            };
            valid.into_iter().for_each(|code| self.append(code, &mut out));
        }
        Ok(out)
    }
}

/// The part of `text` that starts at `position`, which counts from the end if it is negative.
#[inline]
pub fn substring(text: &[u8], position: i64, length: i64, counts_characters: bool) -> Result<&[u8]> {
    let starts = || (0..text.len()).filter(|&at| at == 0 || is_start(text[at]));
    let size = if counts_characters { starts().count() } else { text.len() } as i64;
    ensure!((-size..=size).contains(&position), "the position {position} is out of range for {}", quoted(text));
    let first = if position < 0 { position + size } else { position } as usize;
    if !counts_characters {
        return Ok(&text[first..first.saturating_add(length as usize).min(text.len())]);
    }
    let byte = |character: usize| starts().nth(character).unwrap_or(text.len());
    Ok(&text[byte(first)..byte(first.saturating_add(length.max(0) as usize))])
}
