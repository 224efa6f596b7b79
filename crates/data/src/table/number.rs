//! Numbers as people write them: with either decimal mark, with groups of digits, or as true and false.

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }
}

/// A finite number. Integers stay exact, since a float cannot hold every 64-bit identifier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

/// How spreadsheets, R, pandas and databases spell the lack of a value.
const MISSING: [&str; 12] = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "."];
const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|spelling| cell.eq_ignore_ascii_case(spelling))
}

/// Whether a cell is a number with either decimal mark.
pub fn is_number(cell: &str) -> bool {
    parse(cell, Mark::Point).or_else(|| parse(cell, Mark::Comma)).is_some()
}

/// The decimal mark that a cell proves: `1,5` and `1.234,567` prove a comma, and `1,234` proves nothing.
pub fn proven_mark(cell: &str) -> Option<Mark> {
    if !cell.contains(['.', ',']) {
        return None;
    }
    match (parse(cell, Mark::Point), parse(cell, Mark::Comma)) {
        (Some(_), None) => Some(Mark::Point),
        (None, Some(_)) => Some(Mark::Comma),
        _ => None,
    }
}

/// The number in a cell, which may group its digits with the other mark.
pub fn parse(cell: &str, mark: Mark) -> Option<Number> {
    short_decimal(cell, mark).or_else(|| in_any_form(cell, mark))
}

/// Nearly every cell is a few digits with at most one mark, which takes one pass and one exactly rounded division.
#[inline(always)]
pub fn short_decimal(cell: &str, mark: Mark) -> Option<Number> {
    // Up to 15 digits, and their power of ten, are exact in a float.
    const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let negative = cell.as_bytes().first() == Some(&b'-');
    let digits = &cell.as_bytes()[usize::from(negative)..];
    if digits.len() >= POWERS.len() || !digits.last()?.is_ascii_digit() {
        return None;
    }
    let (mut value, mut decimals) = (0i64, 0);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            _ if char::from(byte) == mark.character() && decimals == 0 => decimals = digits.len() - 1 - at,
            _ => return None,
        }
    }
    let sign = 1 - 2 * i64::from(negative);
    Some(match decimals {
        0 => Number::Integer((sign * value).into()),
        _ => Number::Float(sign as f64 * (value as f64 / POWERS[decimals])),
    })
}

/// A number as programs write it.
fn plain(cell: &str) -> Option<Number> {
    let float = cell.parse().ok().filter(|float: &f64| float.is_finite())?;
    Some(cell.parse().map_or(Number::Float(float), Number::Integer))
}

fn in_any_form(cell: &str, mark: Mark) -> Option<Number> {
    if let Some(number) = plain(cell).filter(|_| mark == Mark::Point) {
        return Some(number);
    }
    if let Some(truth) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
        return Some(Number::Integer(truth as i128));
    }
    let unsigned = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == mark.character()) {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(mark.character()).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let is_separator = |character| character == mark.other().character() || GROUP_SEPARATORS.contains(&character);
    if whole.contains(is_separator) && !is_grouped(whole.split(is_separator)) {
        return None;
    }
    let mut text = String::with_capacity(cell.len());
    text.extend(cell.starts_with(['-', '−']).then_some('-'));
    text.extend(whole.split(is_separator));
    text.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    plain(&text)
}

/// Whether these are the digits of a number in thousands, such as `12`, `345` and `678`.
fn is_grouped<'a>(groups: impl Iterator<Item = &'a str>) -> bool {
    groups.enumerate().all(|(at, group)| {
        let fits = if at == 0 { (1..=3).contains(&group.len()) && !group.starts_with('0') } else { group.len() == 3 };
        fits && group.bytes().all(|byte| byte.is_ascii_digit())
    })
}
