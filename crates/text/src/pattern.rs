//! Regular expressions in RE2's syntax, which is respelt for the `regex` crate.

use std::fmt::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::bytes::Regex;
use ringstep_tensor::{ByteString, Context, Result, bail, ensure, error};

use crate::{check_size, quoted, unicode};

/// Compiled patterns that are kept. The oldest makes room for a new one.
const KEPT: usize = 128;
/// RE2's limit on a counted repetition.
const MAX_REPEATS: usize = 1000;

/// A compiled pattern.
pub struct Pattern {
    source: Vec<u8>,
    is_anchored: bool,
    regex: Regex,
}

enum Piece<'a> {
    Text(&'a [u8]),
    Group(usize),
}

impl Pattern {
    /// The pattern, which with `is_anchored` matches only whole strings.
    pub fn compiled(source: &[u8], is_anchored: bool) -> Result<Arc<Self>> {
        static RECENT: Mutex<Vec<Arc<Pattern>>> = Mutex::new(Vec::new());
        if let Some(known) =
            RECENT.lock().iter().find(|known| known.source == source && known.is_anchored == is_anchored)
        {
            return Ok(known.clone());
        }
        let compile = || {
            let body = respelt(str::from_utf8(source).map_err(|_| error!(InvalidArgument, "it is not UTF-8"))?)?;
            Regex::new(&if is_anchored { format!(r"\A(?:{body})\z") } else { body }).map_err(|cause| {
                // The lines before the last show the respelt pattern, which the user never wrote.
                error!(
                    InvalidArgument,
                    "{}",
                    cause.to_string().lines().last().unwrap_or("").trim_start_matches("error: ")
                )
            })
        };
        let regex = compile().context(|| format!("the pattern {} is invalid", quoted(source)))?;
        let (pattern, mut recent) = (Arc::new(Self { source: source.to_vec(), is_anchored, regex }), RECENT.lock());
        if recent.len() == KEPT {
            recent.remove(0);
        }
        recent.push(pattern.clone());
        Ok(pattern)
    }

    /// Whether it is found in `text`.
    pub fn matches(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    /// Replaces the first match or all matches in each string. In `rewrite`, `\0` to `\9` stand for groups.
    pub fn replace(&self, texts: &[ByteString], rewrite: &[u8], all: bool) -> Result<Vec<ByteString>> {
        let pieces = pieces(rewrite)?;
        let last_group = pieces.iter().map(|piece| if let Piece::Group(group) = piece { *group } else { 0 }).max();
        if last_group >= Some(self.regex.captures_len()) {
            return Ok(texts.to_vec());
        }
        let (mut groups, mut written, mut out) = (self.regex.capture_locations(), 0, Vec::new());
        let mut replace = |text: &ByteString| {
            let (text, mut copied, mut from, mut last_end) = (&text[..], 0, 0, None);
            out.clear();
            while from <= text.len() && (all || last_end.is_none()) {
                let found = match last_group {
                    Some(1..) => self.regex.captures_read_at(&mut groups, text, from),
                    _ => self.regex.find_at(text, from),
                };
                let Some(found) = found else { break };
                if found.is_empty() && last_end == Some(found.start()) {
                    from += unicode::first_length(&text[from..]);
                    continue;
                }
                out.extend_from_slice(&text[copied..found.start()]);
                for piece in &pieces {
                    out.extend_from_slice(match *piece {
                        Piece::Text(literal) => literal,
                        Piece::Group(0) => found.as_bytes(),
                        Piece::Group(group) => groups.get(group).map_or(&[], |(start, end)| &text[start..end]),
                    });
                    check_size(0, written + out.len())?;
                }
                (copied, from, last_end) = (found.end(), found.end(), Some(found.end()));
            }
            written += out.len().saturating_sub(copied);
            out.extend_from_slice(&text[copied..]);
            Ok(out[..].into())
        };
        texts.iter().map(&mut replace).collect()
    }
}

fn pieces(mut rewrite: &[u8]) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', rewrite) {
        pieces.push(Piece::Text(&rewrite[..at]));
        pieces.push(match rewrite.get(at + 1) {
            Some(digit @ b'0'..=b'9') => Piece::Group((digit - b'0').into()),
            Some(b'\\') => Piece::Text(b"\\"),
            _ => bail!(InvalidArgument, "in a rewrite, a backslash must come before a digit or a backslash"),
        });
        rewrite = &rewrite[at + 2..];
    }
    pieces.push(Piece::Text(rewrite));
    Ok(pieces)
}

/// What is left of a pattern, and what has been written for the part before.
struct Respelling<'a> {
    rest: &'a str,
    out: String,
}

/// Every literal becomes a code point, so that nothing gains a meaning that only the `regex` crate gives it.
fn respelt(source: &str) -> Result<String> {
    let (mut pattern, mut depth) = (Respelling { rest: source, out: String::new() }, 0);
    while let Some(letter) = pattern.next() {
        match letter {
            '\\' => pattern.escape()?,
            '[' => pattern.class()?,
            '{' => pattern.repetition()?,
            '(' => {
                depth += 1;
                pattern.out.push('(');
                if pattern.rest.starts_with('?') {
                    let is_named = pattern.rest.starts_with("?P<") || pattern.rest.starts_with("?<");
                    let opening = pattern.through(if is_named { &['>'] } else { &[':', ')'] })?;
                    ensure!(
                        is_named || opening[1..].chars().all(|flag| "imsU-:)".contains(flag)),
                        "({opening} is not supported"
                    );
                    depth -= usize::from(opening.ends_with(')'));
                    pattern.out.push_str(opening);
                }
            }
            ')' => {
                ensure!(depth > 0, "a ) closes nothing");
                depth -= 1;
                pattern.out.push(')');
            }
            '.' | '*' | '+' | '?' | '|' | '^' | '$' => pattern.out.push(letter),
            _ => pattern.literal(letter.into()),
        }
    }
    ensure!(depth == 0, "a ) is missing");
    Ok(pattern.out)
}

impl<'a> Respelling<'a> {
    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Takes everything up to and with one of `ends`.
    fn through(&mut self, ends: &[char]) -> Result<&'a str> {
        let end = self.rest.find(ends).ok_or_else(|| error!(InvalidArgument, "a {} is missing", ends[0]))?;
        let taken;
        (taken, self.rest) = self.rest.split_at(end + 1);
        Ok(taken)
    }

    fn literal(&mut self, code: u32) {
        _ = write!(self.out, r"\x{{{code:x}}}");
    }

    /// A brace that begins no `{n}`, `{n,}` or `{n,m}` is a literal.
    fn repetition(&mut self) -> Result<()> {
        let length = self.rest.find(|letter: char| !letter.is_ascii_digit() && letter != ',').unwrap_or(0);
        let counts = &self.rest[..length];
        let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
        if least.is_empty() || most.contains(',') || !self.rest[length..].starts_with('}') {
            self.literal('{'.into());
            return Ok(());
        }
        let fits = |count: &str| count.is_empty() || count.parse().is_ok_and(|count: usize| count <= MAX_REPEATS);
        ensure!(fits(least) && fits(most), "it repeats something more than {MAX_REPEATS} times");
        self.rest = &self.rest[length + 1..];
        _ = write!(self.out, "{{{counts}}}");
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        if self.take("Q") {
            let literal;
            (literal, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            literal.chars().for_each(|letter| self.literal(letter.into()));
            return Ok(());
        }
        let outside_classes = [("b", r"(?-u:\b)"), ("B", r"(?-u:\B)"), ("A", r"\A"), ("z", r"\z"), ("C", "(?s-u:.)")];
        match outside_classes.into_iter().find(|(name, _)| self.take(name)) {
            Some((_, meaning)) => self.out.push_str(meaning),
            None if self.named_class()? => {}
            None => self.escaped_literal()?,
        }
        Ok(())
    }

    /// Writes the class that follows a backslash, if one does. Perl's are ASCII.
    fn named_class(&mut self) -> Result<bool> {
        let Some(name) = self.rest.chars().next().filter(|name| "dDsSwWpP".contains(*name)) else { return Ok(false) };
        self.next();
        let mut is_negated = name.is_ascii_uppercase();
        let members = match name.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            _ if self.take("{") => {
                is_negated ^= self.take("^");
                match self.through(&['}'])? {
                    // RE2's leaves out the code points that are not assigned.
                    "C}" => r"\p{Cc}\p{Cf}\p{Co}".into(),
                    property => format!(r"\p{{{property}"),
                }
            }
            _ => format!(r"\p{}", self.next().unwrap_or('?')),
        };
        _ = write!(self.out, "[{}{members}]", if is_negated { "^" } else { "" });
        Ok(true)
    }

    fn escaped_literal(&mut self) -> Result<()> {
        let digits = self.rest;
        let letter = self.next().ok_or_else(|| error!(InvalidArgument, "it ends in a backslash"))?;
        let code = match letter {
            '0'..='7' => {
                let length = digits.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
                self.rest = &digits[length..];
                // One digit alone would refer to a group.
                u32::from_str_radix(&digits[..length], 8).ok().filter(|_| length > 1 || letter == '0')
            }
            'x' if self.take("{") => u32::from_str_radix(self.through(&['}'])?.trim_end_matches('}'), 16).ok(),
            'x' => {
                [self.next(), self.next()].iter().try_fold(0, |code, digit| Some(code * 16 + (*digit)?.to_digit(16)?))
            }
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Some(letter.into()),
            _ => "a tnvfr".find(letter).map(|position| 7 + position as u32),
        };
        self.literal(code.ok_or_else(|| error!(InvalidArgument, r"the escape \{letter} is not supported"))?);
        Ok(())
    }

    fn class(&mut self) -> Result<()> {
        let opening = if self.take("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.take("]") {
            let posix = self
                .rest
                .strip_prefix("[:")
                .map(|rest| rest.trim_start_matches(|letter: char| letter.is_ascii_lowercase() || letter == '^'));
            if posix.is_some_and(|rest| rest.starts_with(":]")) {
                let name = self.through(&[']'])?;
                self.out.push_str(name);
            } else if self.member()? && !self.rest.starts_with("-]") && self.take("-") {
                self.out.push('-');
                ensure!(self.member()?, "a range ends in a class");
            }
        }
        self.out.push(']');
        Ok(())
    }

    /// Writes one member of a class, and returns whether it is a single character.
    fn member(&mut self) -> Result<bool> {
        match self.next().ok_or_else(|| error!(InvalidArgument, "a ] is missing"))? {
            '\\' if self.named_class()? => return Ok(false),
            '\\' => self.escaped_literal()?,
            letter => self.literal(letter.into()),
        }
        Ok(true)
    }
}
