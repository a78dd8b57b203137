//! Users' `.cu` files, compiled to PTX by nvcc and cached by content.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use atomic_write_file::AtomicWriteFile;
use serde::{Deserialize, Serialize};

use super::Tools;
use crate::error::{Error, Result, Source};
use crate::manifest::Build;
use crate::ptx::Module;
use crate::python;

pub const HOW_TO_GET: &str = "install the CUDA toolkit, or run `pip install \"cuda-toolkit[nvcc,cccl]==13.0.*\"`";

/// The first GPU generation with bf16 and `cp.async`. Kernels are compiled for it unless the GPU is older.
const ARCH: u32 = 80;

/// On `PATH`, in `CUDA_HOME`, in the toolkit's usual place, or in NVIDIA's Python wheels.
pub fn find(tools: &Tools) -> Option<PathBuf> {
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
    let folders = on_path
        .into_iter()
        .chain(homes.map(|home| Path::new(&home).join("bin")))
        .chain(std::iter::once_with(|| wheel_folders(tools)).flatten());
    folders.map(|folder| folder.join("nvcc")).find(|nvcc| nvcc.is_absolute() && nvcc.is_file())
}

fn wheel_folders(tools: &Tools) -> Vec<PathBuf> {
    let output = Command::new(python::interpreter(tools.python.as_deref()))
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .output();
    let paths = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let packages = paths.lines().filter_map(|path| Path::new(path).join("nvidia").read_dir().ok()).flatten().flatten();
    packages.map(|package| package.path().join("bin")).collect()
}

/// A compilation's result, with the hash of every file that went into it.
#[derive(Serialize, Deserialize)]
struct Cached {
    inputs: Vec<(PathBuf, String)>,
    ptx: String,
}

fn hash_of(path: &Path) -> Option<String> {
    Some(blake3::hash(&std::fs::read(path).ok()?).to_string())
}

fn cache_path(key: &str) -> Option<PathBuf> {
    let folder =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(folder.join("warpfuzz").join(format!("{}.json", blake3::hash(key.as_bytes()))))
}

impl Cached {
    fn read(path: &Path) -> Option<Self> {
        let cached: Self = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
        cached.inputs.iter().all(|(file, hash)| hash_of(file).as_ref() == Some(hash)).then_some(cached)
    }

    fn write(&self, path: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(path.with_file_name(""))?;
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.commit()
    }
}

/// `folder` is where the build's paths start. `instances` are kernel templates to instantiate.
pub fn compile(file: &Path, folder: &Path, build: &Build, instances: &[String], tools: &Tools) -> Result<Source> {
    let name = file.with_extension("ptx").display().to_string();
    let absolute = |path: &Path| {
        Path::new(".")
            .join(path)
            .canonicalize()
            .map_err(|cause| Error::input(format!("cannot read {}: {cause}", path.display())))
    };
    let (full, folder) = (absolute(file)?, absolute(folder)?);
    let nvcc = find(tools)
        .ok_or_else(|| Error::harness(format!("{} needs nvcc, which was not found: {HOW_TO_GET}", file.display())))?;
    // nvcc hands paths to a shell between double quotes.
    if full.to_string_lossy().contains(['"', '$', '`', '\\', '\n']) {
        return Err(Error::input(format!(
            "nvcc cannot take the path {}, which holds a quote, `$` or a backslash",
            full.display()
        )));
    }

    let arch = tools.capability.unwrap_or(ARCH).min(ARCH);
    let has_flag = |names: &[&str]| build.flags.iter().any(|flag| names.iter().any(|name| flag.starts_with(name)));
    let mut args: Vec<OsString> = ["-ptx", "-lineinfo", "-x", "cu"].map(Into::into).into();
    args.extend(
        (!has_flag(&["-arch", "--gpu-architecture", "-gencode"])).then(|| format!("-arch=compute_{arch}").into()),
    );
    args.extend((!has_flag(&["-std", "--std"])).then(|| "-std=c++17".into()));
    args.extend(build.includes.iter().flat_map(|include| ["-I".into(), folder.join(include).into()]));
    args.extend(build.defines.iter().map(|define| format!("-D{define}").into()));
    args.extend(build.flags.iter().map(Into::into));

    let installed = nvcc.metadata().and_then(|metadata| metadata.modified()).ok();
    let settings = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH"].map(std::env::var_os);
    let cache = cache_path(&format!("{nvcc:?} {installed:?} {settings:?} {full:?} {folder:?} {args:?} {instances:?}"));
    if let Some(cached) = cache.as_deref().and_then(Cached::read) {
        return Ok(Source::new(name, cached.ptx));
    }
    let cached = run(Command::new(nvcc).current_dir(&folder).args(args), &full, &folder, instances)
        .map_err(|error| error.about(file.display()))?;
    // A cache that cannot be written only costs time.
    cache.map(|path| cached.write(&path));
    Ok(Source::new(name, cached.ptx))
}

fn run(nvcc: &mut Command, file: &Path, folder: &Path, instances: &[String]) -> Result<Cached> {
    let broken = |cause: std::io::Error| Error::harness(format!("cannot run nvcc: {cause}"));
    let scratch = tempfile::tempdir().map_err(broken)?;
    let [ptx, depends, wrapper] = ["out.ptx", "out.d", "instances.cu"].map(|name| scratch.path().join(name));
    if !instances.is_empty() {
        let addresses: String = instances.iter().map(|name| format!("(void*)&{name}, ")).collect();
        std::fs::write(
            &wrapper,
            format!("#include \"{}\"\nvoid* warpfuzz_instances[] = {{{addresses}}};\n", file.display()),
        )
        .map_err(broken)?;
    }
    nvcc.arg(if instances.is_empty() { file } else { &wrapper }).arg("-o").arg(&ptx).args(["-MD", "-MF"]).arg(&depends);
    let output = nvcc.output().map_err(broken)?;
    if !output.status.success() {
        let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
        return Err(Error::input(format!("nvcc could not compile it\n{}", said.trim_end())));
    }
    let rule = std::fs::read_to_string(&depends).map_err(broken)?;
    let listed = rule
        .lines()
        .map(|line| line.rsplit(" : ").next().unwrap_or(line).trim_end_matches('\\').trim().replace("\\ ", " "));
    let files = listed.map(|path| folder.join(path)).chain([file.into()]).filter(|path| *path != wrapper);
    let inputs = files.filter_map(|path| hash_of(&path).map(|hash| (path, hash))).collect();
    Ok(Cached { inputs, ptx: Source::read(&ptx, Module::MAX_BYTES)?.text })
}
