//! Numbers to and from text, as C writes and reads them.

use std::fmt::Write;
use std::str::FromStr;

use ringstep_tensor::{ByteString, Element, Result, error};

use crate::{quoted, stripped};

/// Reads a number that may have spaces around it. A float may also be hexadecimal.
pub fn parse<T: Element + FromStr>(text: &[u8]) -> Result<T> {
    let read =
        |text: &str| text.parse().ok().or_else(|| hexadecimal(text).filter(|_| T::DTYPE.is_float()).map(T::from_f64));
    let number = str::from_utf8(stripped(text)).ok().and_then(read);
    number.ok_or_else(|| error!(InvalidArgument, "{} is not a valid {}", quoted(text), T::DTYPE))
}

fn hexadecimal(text: &str) -> Option<f64> {
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    let text = text.strip_prefix("0x").or(text.strip_prefix("0X"))?;
    let (digits, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut digits = whole.chars().chain(fraction.chars()).peekable();
    digits.peek()?;
    let mantissa = digits.try_fold(0.0, |sum, digit| Some(sum * 16.0 + f64::from(digit.to_digit(16)?)))?;
    Some(sign * mantissa * (f64::from(exponent.parse::<i32>().ok()?) - 4.0 * fraction.len() as f64).exp2())
}

/// How a float is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// `%f`
    Fixed,
    /// `%e`
    Scientific,
    /// `%g`
    Shortest,
}

/// One conversion of C's `printf`.
#[derive(Clone, Copy)]
pub struct Format {
    /// One of ` +-0#`.
    pub flag: Option<u8>,
    /// The fewest bytes.
    pub width: usize,
    /// The digits of a float, or the most bytes of a string.
    pub precision: Option<u16>,
    /// For floats.
    pub notation: Notation,
}

impl Format {
    /// `%g` with this many digits.
    pub fn shortest(digits: u16) -> Self {
        Self { flag: None, width: 0, precision: Some(digits), notation: Notation::Shortest }
    }

    /// Writes a string.
    pub fn string(self, text: &[u8]) -> ByteString {
        self.padded("", &text[..self.precision.map_or(text.len(), |most| text.len().min(most.into()))], false)
    }

    /// Writes an integer, of a dtype with or without a sign.
    pub fn integer(self, is_negative: bool, magnitude: u64, has_sign: bool) -> ByteString {
        let mut digits = [0; 20];
        let (mut start, mut rest) = (digits.len(), magnitude);
        while rest > 0 || start == digits.len() {
            start -= 1;
            (digits[start], rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        self.padded(if has_sign { self.sign(is_negative) } else { "" }, &digits[start..], true)
    }

    /// Writes a float.
    pub fn float(self, value: f64) -> ByteString {
        let (size, precision) = (value.abs(), usize::from(self.precision.unwrap_or(6)));
        let keeps_point = self.flag == Some(b'#');
        let (mut digits, exponent) = match self.notation {
            _ if !value.is_finite() => (String::from(if value.is_nan() { "nan" } else { "inf" }), None),
            Notation::Fixed => (format!("{size:.precision$}"), None),
            Notation::Scientific => scientific(size, precision),
            Notation::Shortest => {
                let decimals = precision.max(1) - 1;
                let (mut digits, exponent) = match scientific(size, decimals) {
                    (_, Some(exponent)) if (-4..=decimals as i32).contains(&exponent) => {
                        (format!("{size:.*}", (decimals as i32 - exponent) as usize), None)
                    }
                    other => other,
                };
                if !keeps_point && digits.contains('.') {
                    digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
                }
                (digits, exponent)
            }
        };
        digits.extend((keeps_point && value.is_finite() && !digits.contains('.')).then_some('.'));
        if let Some(exponent) = exponent {
            _ = write!(digits, "e{exponent:+03}");
        }
        self.padded(self.sign(value.is_sign_negative()), digits.as_bytes(), value.is_finite())
    }

    fn sign(self, is_negative: bool) -> &'static str {
        match self.flag {
            _ if is_negative => "-",
            Some(b'+') => "+",
            Some(b' ') => " ",
            _ => "",
        }
    }

    fn padded(self, sign: &str, body: &[u8], takes_zeros: bool) -> ByteString {
        let (sign, gap) = (sign.as_bytes(), self.width.saturating_sub(sign.len() + body.len()));
        match self.flag {
            _ if gap + sign.len() == 0 => body.into(),
            Some(b'-') => [sign, body, &vec![b' '; gap]].concat().into(),
            Some(b'0') if takes_zeros => [sign, &vec![b'0'; gap], body].concat().into(),
            _ => [&vec![b' '; gap], sign, body].concat().into(),
        }
    }
}

/// The digits with one before the point, and the power of ten.
fn scientific(size: f64, decimals: usize) -> (String, Option<i32>) {
    let mut digits = format!("{size:.decimals$e}");
    let exponent = digits.split_off(digits.find('e').unwrap_or(digits.len()));
    (digits, exponent.trim_start_matches('e').parse().ok())
}
