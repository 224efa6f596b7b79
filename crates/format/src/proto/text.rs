//! Messages in protocol buffers' text form.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage};
use ringstep_tensor::{Result, bail, error};

use super::{Bytes, Message};

/// As in the binary form.
const MAX_DEPTH: usize = 100;

static SCHEMA: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(&include_bytes!("schema.binpb")[..]).expect("TensorFlow recorded it"));

/// The binary form of the text of TensorFlow's message `kind`, such as `GraphDef`.
pub fn text_to_binary(kind: &str, text: &str) -> Result<Bytes> {
    let schema = SCHEMA.get_message_by_name(&format!("tensorflow.{kind}"));
    let schema = schema.ok_or_else(|| error!(Internal, "there is no message {kind}"))?;
    check_depth(text)?;
    match DynamicMessage::parse_text_format(schema, text.trim_start_matches('\u{feff}')) {
        Ok(message) => Ok(message.encode_to_vec().into()),
        Err(cause) => bail!(InvalidArgument, "it is text, but not that of a {kind}: {cause}"),
    }
}

/// The parser recurses without a bound of its own.
fn check_depth(text: &str) -> Result<()> {
    let (mut letters, mut depth) = (text.bytes(), 0usize);
    while let Some(letter) = letters.next() {
        match letter {
            b'#' => drop(letters.find(|&next| next == b'\n')),
            b'"' | b'\'' => {
                while letters.find(|&next| next == letter || next == b'\\') == Some(b'\\') {
                    letters.next();
                }
            }
            b'{' | b'<' if depth == MAX_DEPTH => bail!(ResourceExhausted, "messages nest more than {MAX_DEPTH} deep"),
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
