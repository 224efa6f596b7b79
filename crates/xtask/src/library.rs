//! The C library under TensorFlow's names, with its headers and its pkg-config file.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use xshell::cmd;

use crate::project::Project;

/// The version of TensorFlow whose interface the library has.
const VERSION: &str = "2.22.1";
const SONAME: &str = "libtensorflow.so.2";
/// TensorFlow's other headers. Each only includes `c_api.h`, which declares everything.
const HEADERS: [&str; 9] = [
    "c_api_experimental.h",
    "c_api_macros.h",
    "eager/c_api.h",
    "eager/c_api_experimental.h",
    "tf_attrtype.h",
    "tf_buffer.h",
    "tf_datatype.h",
    "tf_status.h",
    "tf_tensor.h",
];

/// Builds the project, and lays the C package out beside the program, where tests and benchmarks find it.
pub fn build(project: &Project) -> Result<PathBuf> {
    let folder = project.target.join("release/c");
    project.build()?;
    install(project, &folder).map(|()| folder)
}

/// Writes `lib/` and `include/` into a folder, from a finished build.
pub fn install(project: &Project, folder: &Path) -> Result<()> {
    let (shell, libraries) = (&project.shell, folder.join("lib"));
    shell.remove_path(&libraries)?;
    let symbols = write_headers(project, &shell.create_dir(folder.join("include/tensorflow/c"))?)?;
    shell.write_file(libraries.join("pkgconfig/tensorflow.pc"), pkg_config())?;

    let (scratch, file) = (shell.create_temp_dir()?, format!("libtensorflow.so.{VERSION}"));
    let (script, archive) = (scratch.path().join("symbols"), project.target.join("release/libringstep_capi.a"));
    shell.write_file(&script, format!("tensorflow {{ global: {}; local: *; }};\n", symbols.join("; ")))?;
    // Its threads may outlive a `dlclose`, so it is never unloaded.
    cmd!(shell, "cc -shared -s -static-libgcc -o {libraries}/{file} -Wl,-soname,{SONAME},--version-script,{script}")
        .args(symbols.iter().map(|symbol| format!("-Wl,--undefined={symbol}")))
        .arg(archive)
        .args(["-Wl,--gc-sections,--as-needed,-z,defs,-z,nodelete,-z,relro,-z,now", "-lm", "-lpthread", "-ldl"])
        .quiet()
        .run()?;
    for stem in ["libtensorflow.so", "libtensorflow_framework.so"] {
        for name in [stem.into(), format!("{stem}.2"), format!("{stem}.{VERSION}")].iter().filter(|&name| *name != file)
        {
            symlink(&file, shell.current_dir().join(&libraries).join(name))?;
        }
    }
    Ok(())
}

/// Returns the names of the functions.
fn write_headers(project: &Project, folder: &Path) -> Result<Vec<String>> {
    let (shell, source) = (&project.shell, project.shell.current_dir().join("crates/capi"));
    let config = cbindgen::Config::from_file(source.join("cbindgen.toml")).map_err(|message| anyhow!(message))?;
    let bindings = cbindgen::Builder::new().with_config(config).with_src(source.join("src/lib.rs")).generate()?;
    bindings.write_to_file(folder.join("c_api.h"));
    shell.read_dir(source.join("include"))?.iter().try_for_each(|header| shell.copy_file(header, folder))?;
    HEADERS
        .iter()
        .try_for_each(|header| shell.write_file(folder.join(header), "#include \"tensorflow/c/c_api.h\"\n"))?;
    Ok(bindings.dynamic_symbols_names().map(String::from).collect())
}

/// Its paths are relative to itself, so that the folder can be moved.
fn pkg_config() -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: TensorFlow\nVersion: {VERSION}\nDescription: TensorFlow's C API, by ringstep\n\
         Libs: -L${{libdir}} -ltensorflow\nCflags: -I${{includedir}}\n"
    )
}
