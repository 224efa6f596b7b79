//! Compiles kernels, and keeps their machine code on disk.
//!
//! A file is named by the digest of all that went into it, and begins with the digest of its code. So a damaged one is
//! compiled again, and a cache that cannot be written only costs time.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use ringstep_cpu::timeline;
use ringstep_ir::Graph;
use ringstep_tensor::{Result, error};

use crate::Precision;
use crate::code::PRELUDE;
use crate::driver::nvrtc;
use crate::plan::Plan;

/// Beyond this, the oldest files go.
const MAX_CACHE_BYTES: u64 = 1 << 30;
const EXTENSION: &str = "cubin";
/// Subnormals are flushed, as on the CPU. No product and sum are contracted, so that a value which two kernels compute
/// is the same in both.
const OPTIONS: [&str; 5] =
    ["--std=c++17", "--device-as-default-execution-space", "--disable-warnings", "--ftz=true", "--fmad=false"];

/// Puts a graph's kernels for an architecture, such as `sm_90`, into the cache. It needs NVRTC, but no GPU.
pub fn precompile(graph: &Graph, precision: Precision, architecture: &str) -> Result<()> {
    let plan = Plan::new(graph, precision, &mut |_| Ok(Some((0, 0))))?;
    images(&Vec::from_iter(plan.sources.iter().map(String::as_str)), architecture).map(drop)
}

/// The machine code of each source, compiled on all cores.
pub(crate) fn images(sources: &[&str], architecture: &str) -> Result<Vec<Vec<u8>>> {
    let options =
        &Vec::from_iter([format!("--gpu-architecture={architecture}")].into_iter().chain(OPTIONS.map(Into::into)));
    let threads = ringstep_threads::usable_cores().min(sources.len());
    let share =
        |first: usize| Vec::from_iter(sources[first..].iter().step_by(threads).map(|source| image(source, options)));
    let mut shares = std::thread::scope(|scope| {
        let started = (0..threads).map(|first| std::thread::Builder::new().spawn_scoped(scope, move || share(first)));
        let joined = started.collect::<io::Result<Vec<_>>>()?.into_iter().map(|thread| thread.join());
        joined
            .map(|images| Ok(images.map_err(|_| error!(Internal, "compiling a kernel panicked"))?.into_iter()))
            .collect::<Result<Vec<_>>>()
    })?;
    (0..sources.len()).flat_map(|index| shares[index % threads].next()).collect()
}

fn image(source: &str, options: &[String]) -> Result<Vec<u8>> {
    let source = format!("{PRELUDE}{source}");
    let key = digest(&SHA256, format!("{:?} {options:?}\n{source}", nvrtc::version()?).as_bytes());
    let path = folder().map(|folder| folder.join(hex::encode(key)).with_extension(EXTENSION));
    if let Some(image) = path.as_deref().and_then(read) {
        return Ok(image);
    }
    let _span = timeline::span("plan", || "NVRTC");
    let image = nvrtc::compile(&source, options)?;
    _ = path.map(|path| write(&path, &image));
    Ok(image)
}

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("RINGSTEP_KERNEL_CACHE").or_else(|| Some(usual()?.join("ringstep/kernels")))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (sum, image) = bytes.split_at_checked(SHA256_OUTPUT_LEN)?;
    (digest(&SHA256, image).as_ref() == sum).then(|| image.into())
}

fn write(path: &Path, image: &[u8]) -> io::Result<()> {
    static PRUNED: Once = Once::new();
    let folder = path.parent().expect("it was joined to one");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    PRUNED.call_once(|| _ = prune(folder));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[digest(&SHA256, image).as_ref(), image].concat())?;
    Ok(file.persist(path).map(drop)?)
}

fn prune(folder: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        let is_named_by_digest = path.file_stem().is_some_and(|stem| stem.len() == 2 * SHA256_OUTPUT_LEN);
        if is_named_by_digest && path.extension().is_some_and(|extension| extension == EXTENSION) {
            files.push((std::cmp::Reverse(metadata.modified()?), metadata.len(), path));
        }
    }
    files.sort();
    let mut total = 0;
    files.iter().try_for_each(|(_, bytes, path)| {
        total += bytes;
        if total > MAX_CACHE_BYTES { fs::remove_file(path) } else { Ok(()) }
    })
}
