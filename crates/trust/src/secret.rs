//! A key that is never printed, where it comes from, and what is derived from it.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::{env, fmt};

use ring::hmac;
use ring::rand::SystemRandom;
use ringstep_tensor::{Context, Result, bail, ensure, error};
use rustix::fs::{Mode, OFlags};

/// The environment variable that holds the secret.
pub const SECRET_VARIABLE: &str = "RINGSTEP_SECRET";

/// Whoever overhears one proof can test guesses at leisure, so a secret must be beyond guessing.
const SHORTEST: usize = 32;
const LONGEST: usize = 4096;

pub(crate) type Digest = [u8; 32];

pub(crate) fn random() -> Result<Digest> {
    let drawn = ring::rand::generate(&SystemRandom::new());
    Ok(drawn.map_err(|_| error!(Unavailable, "the system gives no random numbers"))?.expose())
}

/// What the processes that trust each other share.
#[derive(Clone)]
pub struct Secret {
    key: hmac::Key,
    origin: Arc<str>,
}

impl Secret {
    /// The value of `RINGSTEP_SECRET`, or else the content of `~/.ringstep/secret`, which is made on first use.
    pub fn load() -> Result<Self> {
        match (env::var_os(SECRET_VARIABLE), env::home_dir()) {
            (Some(text), _) => Self::from_text(text.as_encoded_bytes(), SECRET_VARIABLE),
            (None, Some(home)) => Self::from_file(&home.join(".ringstep/secret")),
            (None, None) => bail!(FailedPrecondition, "there is no home folder for a secret; set {SECRET_VARIABLE}"),
        }
    }

    /// The text of a new secret, to hand to other processes.
    pub fn fresh_text() -> Result<String> {
        random().map(hex::encode)
    }

    /// The secret with this text, less the white space around it. Messages call it "the secret from `origin`".
    pub fn from_text(text: impl AsRef<[u8]>, origin: &str) -> Result<Self> {
        let text = text.as_ref();
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        ensure!(
            (SHORTEST..=LONGEST).contains(&text.len()),
            "the secret from {origin} must have {SHORTEST} to {LONGEST} characters; `openssl rand -hex 32` makes one"
        );
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, text), origin: origin.into() })
    }

    /// The secret in a file that only its owner can use. A missing one is made; of several processes that try at once,
    /// all end up with the same.
    pub fn from_file(path: &Path) -> Result<Self> {
        if !path.exists() {
            let place = || format!("cannot make the secret {} (set {SECRET_VARIABLE} instead)", path.display());
            create(path, &Self::fresh_text()?).context(place)?;
        }
        let text = read_private(path).context(|| format!("cannot use the secret in {}", path.display()))?;
        Self::from_text(text, &path.display().to_string())
    }

    /// Where it came from: a variable's name or a file's.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Another secret, which tells nothing about this one. A connection for one purpose is of no use for another.
    pub fn derive(&self, purpose: &str, parts: &[&[u8]]) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &self.sign("derive", purpose, parts)), ..self.clone() }
    }

    /// A name of 32 hex digits that only holders of the secret can compute, and that anybody may see.
    pub fn label(&self, purpose: &str, parts: &[&[u8]]) -> String {
        hex::encode(&self.sign("label", purpose, parts)[..16])
    }

    pub(crate) fn sign(&self, kind: &str, purpose: &str, parts: &[&[u8]]) -> Digest {
        let tag = hmac::sign(&self.key, &framed(kind, purpose, parts));
        tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    /// Compares in constant time.
    pub(crate) fn has_signed(&self, kind: &str, purpose: &str, parts: &[&[u8]], proof: &[u8]) -> bool {
        hmac::verify(&self.key, &framed(kind, purpose, parts), proof).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Secret(from {})", self.origin)
    }
}

/// Each part after its length, so that no two lists give the same bytes.
fn framed(kind: &str, purpose: &str, parts: &[&[u8]]) -> Vec<u8> {
    let parts = [kind.as_bytes(), purpose.as_bytes()].into_iter().chain(parts.iter().copied());
    parts.flat_map(|part| (part.len() as u64).to_le_bytes().into_iter().chain(part.iter().copied())).collect()
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn read_private(path: &Path) -> Result<Vec<u8>> {
    // A pipe in its place must not make us wait.
    let opened = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let file = File::from(opened.map_err(io::Error::from)?);
    let facts = file.metadata()?;
    ensure!(facts.is_file(), "it is not a plain file");
    if facts.uid() != rustix::process::geteuid().as_raw() {
        bail!(PermissionDenied, "it belongs to another user");
    }
    if facts.mode() & 0o077 != 0 {
        bail!(PermissionDenied, "other users have access to it; delete it to get a new one, or `chmod 600` it");
    }
    let mut text = Vec::new();
    file.take(2 * LONGEST as u64).read_to_end(&mut text)?;
    Ok(text)
}
