//! From a launcher's source to its PTX and its host program, in one compilation.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Launcher, transfers, wrapper};
use crate::model::error::{Error, Result, Source};
use crate::target::Tools;
use crate::target::manifest::Manifest;
use crate::target::nvcc::{Compiled, Job, broken};
use crate::target::ptx_cache;

const PRELUDE: &str = include_str!("prelude.h");
const RUNTIME: &str = include_str!("runtime.cpp");

/// What a build has found out. It travels as comments in the PTX, which is what is cached and what workers get.
#[derive(Debug)]
pub struct Host {
    pub program: PathBuf,
    /// For each variable that the call passes to a narrow parameter, the most that fits.
    pub limits: Vec<(usize, i64)>,
    /// The whole numbers in the launcher's file. Its host code may compare a size with any of them.
    pub constants: Vec<u64>,
}

impl Host {
    const PROGRAM: &str = "// warpfuzz host ";
    const LIMIT: &str = "// warpfuzz limit ";
    const CONSTANT: &str = "// warpfuzz constant ";

    pub fn of(ptx: &str) -> Option<Self> {
        let after = |start| {
            ptx.lines().rev().take_while(|line| line.starts_with("//")).filter_map(move |line| line.strip_prefix(start))
        };
        let limit = |line: &str| {
            let (var, most) = line.split_once(' ')?;
            Some((var.parse().ok()?, most.parse().unwrap_or(i64::MAX)))
        };
        Some(Self {
            program: after(Self::PROGRAM).next()?.into(),
            limits: after(Self::LIMIT).filter_map(limit).collect(),
            constants: after(Self::CONSTANT).filter_map(|line| line.parse().ok()).collect(),
        })
    }
}

/// Each function that is called and that nothing defines gets a body that reports it, so only a call that runs is an error.
fn stubs(linker_said: &str) -> String {
    let names = linker_said.split("undefined reference to `").skip(1).filter_map(|rest| rest.split('\'').next());
    let names: BTreeSet<&str> =
        names.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).collect();
    let stub = |(number, name)| {
        format!(
            "extern \"C\" void stub_{number}() asm(\"{name}\");\nvoid stub_{number}() {{ warpfuzz::missing(\"{name}\"); }}\n"
        )
    };
    names.into_iter().enumerate().map(stub).collect()
}

fn link(job: &Job, scratch: &Path) -> Result<PathBuf> {
    let [runtime, object, program] = ["runtime.cpp", "wrapper.o", "host"].map(|name| scratch.join(name));
    let flag = OsStr::new;
    let attempt = |text: &str| {
        std::fs::write(&runtime, text).map_err(broken)?;
        let no_runtime = ["-cudart=none", "-cudadevrt=none", "--no-device-link", "-Xlinker=--no-demangle"].map(flag);
        job.run_on_host_code(
            &[&no_runtime[..], &[runtime.as_ref(), object.as_ref(), flag("-o"), program.as_ref()]].concat(),
        )
    };
    match attempt(RUNTIME) {
        Err(error) if !stubs(error.message()).is_empty() => attempt(&format!("{RUNTIME}{}", stubs(error.message()))),
        other => other,
    }
    .map(|_| program.clone())
}

/// Puts the program into the cache under the hash of its content, so that a later edit changes no running campaign.
fn keep(built: &Path) -> Result<PathBuf> {
    let bytes = std::fs::read(built).map_err(broken)?;
    let store = |path: PathBuf| {
        std::fs::create_dir_all(path.with_file_name(""))?;
        let file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?.into_temp_path();
        std::fs::write(&file, &bytes)?;
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o700))?;
        file.persist(&path).map(|()| path).map_err(std::io::Error::from)
    };
    let path = ptx_cache::path_for(&blake3::hash(&bytes).to_string()).map(|path| path.with_extension("host"));
    let stored = path.ok_or(std::io::ErrorKind::NotFound.into()).and_then(store);
    stored.map_err(|cause| {
        Error::harness(format!("cannot keep the launcher's program in $XDG_CACHE_HOME/warpfuzz: {cause}"))
    })
}

fn build(job: &Job, wrapper: &str) -> Result<Compiled> {
    let scratch = tempfile::tempdir().map_err(broken)?;
    let (folder, flag) = (scratch.path(), OsStr::new);
    std::fs::write(folder.join("prelude.h"), PRELUDE).map_err(broken)?;
    std::fs::write(folder.join("wrapper.cu"), wrapper).map_err(broken)?;
    let [input, object] = ["wrapper.cu", "wrapper.o"].map(|name| folder.join(name));
    let task =
        [flag("-c"), input.as_ref(), flag("-o"), object.as_ref(), flag("--keep"), flag("--keep-dir"), folder.as_ref()];
    let mut files = job.run_listing_files(&task, folder)?;
    files.retain(|file| !file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(wrapper::IN_MANIFEST)));
    // With several architectures there are several files, and the oldest is the one that the emulator knows best.
    let kept = folder.read_dir().map_err(broken)?.flatten().map(|entry| entry.path());
    let ptx = kept.filter(|path| crate::target::is_ptx(path)).min().ok_or_else(|| Error::input("nvcc wrote no PTX"))?;
    let ptx = Source::read(&ptx, crate::target::ptx::Module::MAX_BYTES)?;

    let program = keep(&link(job, folder)?)?;
    let output = Command::new(&program).arg("limits").output().map_err(broken)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let said = printed.rsplit_once("warpfuzz limits\n").and_then(|(_, rest)| rest.split_once("warpfuzz symbols\n"));
    let Some((limits, symbols)) = said else {
        return Err(Error::harness(format!(
            "its host code does not start: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    };
    let limits: String = limits.lines().map(|limit| format!("{}{limit}\n", Host::LIMIT)).collect();
    let source = Source::read(job.file(), crate::target::ptx::Module::MAX_BYTES).map(|source| source.text);
    let constants = crate::target::constants::in_source(&source.unwrap_or_default());
    let constants: String = constants.iter().map(|constant| format!("{}{constant}\n", Host::CONSTANT)).collect();
    let ptx = transfers::added_to(&ptx, &std::fs::read(object).map_err(broken)?, &Vec::from_iter(symbols.lines()))?;
    Ok(Compiled { ptx: format!("{ptx}{limits}{constants}{}{}\n", Host::PROGRAM, program.display()), files })
}

pub fn compile(manifest: &Manifest, launcher: &Launcher, file: &Path, folder: &Path, tools: &Tools) -> Result<Source> {
    let job = Job::new(file, folder, &manifest.build, tools)?;
    let wrapper = wrapper::text(manifest, launcher, job.file());
    let is_whole = |ptx: &str| Host::of(ptx).is_some_and(|host| host.program.is_file());
    job.cached(file, &[&wrapper, PRELUDE, RUNTIME, &transfers::kernels(&[(0, "")])].concat(), is_whole, || {
        build(&job, &wrapper)
    })
}
