//! Users' `.cu` files, compiled to PTX by nvcc and cached by content.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::SystemTime;

use super::ptx_cache::{self, Cached};
use super::{Tools, instances};
use crate::model::error::{Error, Result, Source};
use crate::target::manifest::Build;
use crate::target::ptx::Module;

const FOR_AN_OLDER_GPU: &str = "\nnvcc 13 builds for sm_75 and later. For an older GPU, put an older nvcc first on PATH: \
    `conda install -c conda-forge \"cuda-nvcc<13\"`";

pub const HOW_TO_GET: &str = "install the CUDA toolkit, or run `pip install \"cuda-toolkit[nvcc,cccl]==13.0.*\"`";

/// What to do where the driver, which is for CUDA `driver`, refuses a newer nvcc's PTX. pip has no nvcc before 13.
pub fn how_to_suit(driver: &str) -> String {
    let next = release(driver).map_or(driver.into(), |(major, minor)| format!("{major}.{}", minor + 1));
    format!(
        "the driver is for CUDA {driver}, and refuses what a newer nvcc builds. Update the driver, or put an older nvcc \
         first on PATH: `conda install -c conda-forge \"cuda-nvcc<{next}\"`"
    )
}

/// The first two numbers of a version such as `12.4`, or of nvcc's `release 12.4, V12.4.131`.
pub fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

/// The first GPU generation with bf16 and `cp.async`. Kernels are compiled for it unless the GPU is older.
const ARCH: u32 = 80;

const AS_CUDA: [&str; 3] = ["-lineinfo", "-x", "cu"];

/// The variables that change what nvcc does. The last two name folders of headers.
const SETTINGS: [&str; 5] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"];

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
    let output = Command::new(tools.interpreter()).args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output();
    let paths = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let packages = paths.lines().filter_map(|path| Path::new(path).join("nvidia").read_dir().ok()).flatten().flatten();
    packages.map(|package| package.path().join("bin")).collect()
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    let unreadable = |cause| Error::input(format!("cannot read {}: {cause}", path.display()));
    Path::new(".").join(path).canonicalize().map_err(unreadable)
}

/// `folder` is where the build's paths start. `instances` are kernel templates to instantiate.
pub fn compile(file: &Path, folder: &Path, build: &Build, instances: &[String], tools: &Tools) -> Result<Source> {
    let job = Job::new(file, folder, build, tools)?;
    job.cached(file, &format!("{} {instances:?}", instances::ALIAS), |_| true, || job.compile(instances))
}

/// The source with its macros expanded and its comments gone.
pub fn preprocess(file: &Path, folder: &Path, build: &Build, tools: &Tools) -> Result<String> {
    let job = Job::new(file, folder, build, tools)?;
    job.run(&["-E".as_ref(), job.file.as_ref()]).map_err(|error| error.about(file.display()))
}

/// One file and how to compile it. Its paths are absolute.
#[derive(Debug)]
pub(super) struct Job {
    nvcc: PathBuf,
    file: PathBuf,
    folder: PathBuf,
    args: Vec<OsString>,
}

/// PTX, and each file that went into it.
pub(super) struct Compiled {
    pub ptx: String,
    pub files: Vec<PathBuf>,
}

pub(super) fn broken(cause: std::io::Error) -> Error {
    Error::harness(format!("cannot run nvcc: {cause}"))
}

/// nvcc hands paths and defines to a shell between double quotes, where some characters are not text.
fn check_quotable(text: &str, special: &str) -> Result<()> {
    let found = text.chars().find(|&c| special.contains(c));
    found.map_or(Ok(()), |c| Err(Error::input(format!("nvcc cannot take {text}, because it holds {c:?}"))))
}

/// Whether an option links one of the toolkit's libraries, or cuDNN.
fn is_nvidias_library(flag: &str) -> bool {
    const NAMES: [&str; 8] = ["cuda", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "cutensor"];
    flag.strip_prefix("-l").is_some_and(|name| NAMES.iter().any(|start| name.starts_with(start)))
}

/// Whether an option has nvcc or the linker read a file that is not among the listed dependencies.
fn brings_unlisted_files(flag: &str) -> bool {
    let is_library = flag.starts_with("-l") && !is_nvidias_library(flag) && flag != "-lineinfo";
    is_library
        || ["-optf", "--options-file", "--library", "-Xlinker", "--linker"].iter().any(|start| flag.starts_with(start))
        || [".o", ".a", ".so", ".c", ".cc", ".cpp", ".cxx", ".cu"].iter().any(|ending| flag.ends_with(ending))
}

impl Job {
    pub fn new(given: &Path, folder: &Path, build: &Build, tools: &Tools) -> Result<Self> {
        let (file, folder) = (absolute(given)?, absolute(folder)?);
        let missing = || Error::harness(format!("{} needs nvcc, which was not found: {HOW_TO_GET}", given.display()));
        let nvcc = find(tools).ok_or_else(missing)?;

        let arch = tools.capability.unwrap_or(ARCH).min(ARCH);
        let has_flag = |names: &[&str]| build.flags.iter().any(|flag| names.iter().any(|name| flag.starts_with(name)));
        let has_arch = has_flag(&["-arch", "--gpu-architecture", "-gencode", "--generate-code"]);
        let mut args: Vec<OsString> = AS_CUDA.map(Into::into).into();
        args.extend((!has_arch).then(|| format!("-arch=compute_{arch}").into()));
        args.extend((!has_flag(&["-std", "--std"])).then(|| "-std=c++17".into()));
        args.extend(build.includes.iter().flat_map(|include| ["-I".into(), folder.join(include).into()]));
        for path in args.iter().map(OsString::as_os_str).chain([file.as_os_str()]) {
            check_quotable(&path.to_string_lossy(), "\"$`\\\n")?;
        }
        build.defines.iter().try_for_each(|define| check_quotable(define, "$`\n"))?;
        args.extend(build.defines.iter().map(|define| format!("-D{define}").into()));
        args.extend(build.flags.iter().map(Into::into));
        Ok(Self { nvcc, file, folder, args })
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    /// What `make` gives, or gave before if nothing has changed. `key` holds all else that it depends on.
    pub fn cached(
        &self,
        given: &Path,
        key: &str,
        is_whole: impl Fn(&str) -> bool,
        make: impl FnOnce() -> Result<Compiled>,
    ) -> Result<Source> {
        let name = given.with_extension("ptx").display().to_string();
        let installed = self.nvcc.metadata().and_then(|metadata| metadata.modified()).ok();
        let settings = SETTINGS.map(std::env::var_os);
        let cache = ptx_cache::path_for(&format!("{self:?} {installed:?} {settings:?} {key}"));
        if let Some(cached) = cache.as_deref().and_then(Cached::read).filter(|cached| is_whole(&cached.ptx)) {
            return Ok(Source::new(name, cached.ptx));
        }
        let started = SystemTime::now();
        let Compiled { ptx, files } = make().map_err(|error| error.about(given.display()))?;
        let toolkit = self.nvcc.canonicalize().ok().and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
        let is_own = |file: &Path| {
            let file = file.canonicalize().unwrap_or(file.into());
            !file.starts_with("/usr/include")
                && !file.starts_with("/usr/lib")
                && !toolkit.as_ref().is_some_and(|it| file.starts_with(it))
        };
        let cached = Cached::new(ptx, files, self.include_folders(), is_own);
        let is_foreseeable = !self.args.iter().any(|flag| brings_unlisted_files(&flag.to_string_lossy()));
        // A cache that cannot be written only costs time.
        cache.filter(|_| is_foreseeable && cached.can_be_kept(started, is_own)).map(|path| cached.write(&path));
        Ok(Source::new(name, cached.ptx))
    }

    /// What nvcc prints when it succeeds.
    fn run(&self, task: &[&OsStr]) -> Result<String> {
        self.run_with(self.args.iter(), task)
    }

    /// The same for plain C++ and objects. NVIDIA's libraries are left out, since they would use the real runtime.
    pub fn run_on_host_code(&self, task: &[&OsStr]) -> Result<String> {
        let is_library = |arg: &OsString| is_nvidias_library(&arg.to_string_lossy());
        self.run_with(self.args.iter().skip(AS_CUDA.len()).filter(|arg| !is_library(arg)), task)
    }

    fn run_with<'a>(&self, args: impl Iterator<Item = &'a OsString>, task: &[&OsStr]) -> Result<String> {
        // The linker's messages are read.
        let output =
            Command::new(&self.nvcc).current_dir(&self.folder).env("LANGUAGE", "C").args(args).args(task).output();
        let Output { status, stdout, stderr } = output.map_err(broken)?;
        let [out, err] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        // nvcc reports a signal that ends one of its own tools in words.
        if let Some(signal) = status.signal().or(err.contains("died due to signal").then_some(0)) {
            let how = if signal == 0 { err.trim().into() } else { status.to_string() };
            return Err(Error::harness(format!("nvcc was stopped before it had finished ({how})")));
        } else if !status.success() {
            let advice = if err.contains("Unsupported gpu architecture") { FOR_AN_OLDER_GPU } else { "" };
            return Err(Error::input(format!("nvcc could not compile it\n{out}{}{advice}", err.trim_end())));
        }
        Ok(out.into())
    }

    /// Whatever in the options or the environment could be a folder of headers.
    fn include_folders(&self) -> BTreeSet<PathBuf> {
        let settings = SETTINGS.into_iter().filter_map(std::env::var_os);
        let texts: Vec<String> =
            self.args.iter().cloned().chain(settings).map(|text| text.to_string_lossy().into()).collect();
        let words = texts.iter().flat_map(|text| text.split([' ', ',', ':', '=']).chain([text.as_str()]));
        let paths = words.map(|word| word.trim_start_matches("-I").trim_start_matches("-isystem"));
        paths.filter(|path| !path.starts_with('-')).map(|path| self.folder.join(path)).collect()
    }

    fn compile(&self, instances: &[String]) -> Result<Compiled> {
        let scratch = tempfile::tempdir().map_err(broken)?;
        let [ptx, wrapper] = ["out.ptx", "instances.cu"].map(|name| scratch.path().join(name));
        if !instances.is_empty() {
            let preprocessed = self.run(&["-E".as_ref(), self.file.as_ref()])?;
            std::fs::write(&wrapper, instances::wrapper(&self.file, &preprocessed, instances)).map_err(broken)?;
        }
        let input = if instances.is_empty() { &self.file } else { &wrapper };
        let files =
            self.run_listing_files(&["-ptx".as_ref(), input.as_ref(), "-o".as_ref(), ptx.as_ref()], scratch.path())?;
        Ok(Compiled { ptx: instances::with_aliases(&Source::read(&ptx, Module::MAX_BYTES)?.text, instances), files })
    }

    /// Returns the files that the task read, apart from those in `scratch`.
    pub fn run_listing_files(&self, task: &[&OsStr], scratch: &Path) -> Result<Vec<PathBuf>> {
        let depends = scratch.join("out.d");
        self.run(&[task, &["-MD".as_ref(), "-MF".as_ref(), depends.as_ref()]].concat())?;
        // The rule has one file on each line, the first after the target.
        let rule = std::fs::read_to_string(&depends).map_err(broken)?;
        let listed = rule.lines().filter_map(|line| line.rsplit(" : ").next());
        let listed = listed
            .map(|path| self.folder.join(path.trim_end_matches('\\').trim().replace("\\ ", " ").replace("\\#", "#")));
        let files = listed.chain([self.file.clone()]).filter(|path| !path.starts_with(scratch) && !path.is_dir());
        Ok(files.collect())
    }
}

#[test]
fn a_library_is_not_nvidias_for_starting_with_cu() {
    assert_eq!(
        ["-lcublasLt", "-lcudart_static", "-lcustom", "-lcurl"].map(brings_unlisted_files),
        [false, false, true, true]
    );
}
