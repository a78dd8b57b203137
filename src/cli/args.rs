//! The command line's grammar.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand};

use crate::campaign::Shard;
use crate::device::Guards;
use crate::report::Check;
use crate::report::export::Format;
use crate::runner::DeviceChoice;

/// Runs CUDA kernels beside a CPU reference on generated inputs, and shrinks each failure to a
/// small file with its cause.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 clean, 1 findings, 2 bad usage or input, 3 could not check.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// The interpreter for Python targets and references, and whose wheels may hold nvcc [default: python3]
    #[arg(long, global = true, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// For a KernelBench solution: the file that has `Model`, `get_inputs` and `get_init_inputs`
    #[arg(long, global = true, value_name = "FILE.py")]
    pub reference: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Search for failing cases, then shrink, explain and save each
    Fuzz(Search),
    /// The regression job: replay the corpus, run a short seeded search, and write one report
    ///
    /// It is `replay` and then `fuzz`, with the defaults --seed 1, --cases 200 and --report warpfuzz-report.
    Ci(Search),
    /// Run one given case; if it fails, shrink, explain and save it
    Check {
        target: String,
        /// A dim, a parameter, `dtype`, or a tensor: x=[1,2], x[0]=7, x.shape=[2,3], x.stride=[1,2], x.offset=1
        #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = assignment)]
        set: Vec<(String, String)>,
        /// An input's values from an .npy or safetensors file; FILE:KEY picks among a file's tensors
        #[arg(long, value_name = "NAME=FILE", num_args = 1.., value_parser = assignment)]
        tensor: Vec<(String, String)>,
        /// Where the values that are not set come from
        #[arg(long, value_name = "S", default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        run: Run,
    },
    /// Run saved cases again
    Replay {
        /// Case files, or folders of them [default: the corpus]
        #[arg(value_name = "FILE|DIR")]
        paths: Vec<PathBuf>,
        /// Run them against this kernel for the same op
        #[arg(long)]
        target: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Run a PyTorch program as it is; if an op faults, name it, and shrink and save its case
    Run(Program),
    /// Go on shrinking and explaining a saved case, and rewrite its file
    Shrink {
        file: PathBuf,
        /// Shrink it against this kernel for the same op
        #[arg(long)]
        target: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Print a reproducer that needs no warpfuzz, or the text of a bug report
    Export {
        file: PathBuf,
        #[arg(long, value_name = "FORMAT", ignore_case = true)]
        to: Format,
        /// Put in this kernel for the same op, with its launches
        #[arg(long)]
        target: Option<String>,
    },
    /// Accept a saved failure for now, so that it fails no job
    Mark {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Why it is accepted
        #[arg(long, value_name = "REASON", required_unless_present = "clear", value_parser = NonEmptyStringValueParser::new())]
        known: Option<String>,
        /// Take the mark away
        #[arg(long, conflicts_with = "known")]
        clear: bool,
    },
    /// Join the corpora and reports of several shards or runs
    Merge {
        /// Folders that hold a report, case files or both
        #[arg(value_name = "DIR", required = true)]
        folders: Vec<PathBuf>,
        #[command(flatten)]
        keep: Keep,
    },
    /// List the targets, describe one, or list the kernels in a .cu or .ptx file
    List {
        target: Option<String>,
        #[command(flatten)]
        compile: Compile,
    },
    /// Write a starting manifest from the signature of a launcher or a kernel
    Init {
        /// A .cu or .ptx file
        file: PathBuf,
        /// Which of the file's kernels, as in `scale` or `scale<float, 4>`
        #[arg(long, value_name = "NAME")]
        kernel: Option<String>,
        /// Which of the file's host functions that launch a kernel
        #[arg(long, value_name = "NAME", conflicts_with = "kernel")]
        launcher: Option<String>,
        /// The manifest to create [default: beside the file]
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
        #[command(flatten)]
        compile: Compile,
    },
    /// Say what this machine has, and how to get what it lacks
    Doctor,
    /// Run the checks that the Python package sends
    #[command(hide = true)]
    Serve,
    /// Print a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Search {
    /// Built-in names, groups, manifests or KernelBench solutions [default: every built-in kernel]
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    /// How long to search, over all targets [default: 30s, unless --cases is given]
    #[arg(long, value_parser = duration)]
    pub time: Option<Duration>,
    /// How many cases to run for each target
    #[arg(long, value_name = "N")]
    pub cases: Option<NonZero<u64>>,
    /// Where the cases come from [default: a random seed, which is printed]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    /// Workers to run at once [default: one for a GPU, or up to four for Python targets there and eight for many stock ops; else one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Run only part K of N of the cases, as in 1/4 [the seed then defaults to 0]
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// End each target's search at its first finding
    #[arg(long)]
    pub fail_fast: bool,
    /// Save each failing case as it was found; `warpfuzz shrink` can shrink it later
    #[arg(long)]
    pub no_shrink: bool,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Program {
    /// Whose ops to watch, and where to replay them: auto, cuda, cuda:N or cpu
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// Give each of its buffers guards, and stop at the first overrun
    #[arg(long)]
    pub guards: bool,
    /// If the program ends well, run each of its ops at larger and larger sizes
    #[arg(long)]
    pub fuzz: bool,
    /// How long --fuzz may search
    #[arg(long, value_parser = duration, default_value = "60s", requires = "fuzz")]
    pub time: Duration,
    /// The most memory for one case's buffers, as in 8GiB [default: what the device has free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_memory: Option<u64>,
    /// The folder of saved cases
    #[arg(long, value_name = "DIR", default_value = "corpus")]
    pub corpus: PathBuf,
    /// Write report.html, report.json, junit.xml, report.sarif and summary.md here
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// As in `python train.py --epochs 8`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// How nvcc compiles a .cu file that no manifest describes.
#[derive(Args)]
pub struct Compile {
    /// A folder of headers
    #[arg(short = 'I', long = "include", value_name = "DIR")]
    pub includes: Vec<String>,
    /// A macro to define
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,
    /// Take nvcc's options from this compile_commands.json, or its folder [default: the nearest that has the file]
    #[arg(short = 'p', long, value_name = "PATH")]
    pub compile_commands: Option<PathBuf>,
    /// Other options for nvcc
    #[arg(last = true)]
    pub flags: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    /// auto, cuda, cuda:N, emu or, for Python targets, cpu
    #[arg(long, default_value = "auto")]
    pub device: DeviceChoice,
    /// The most memory for one case's buffers, as in 8GiB [default: what the device has free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_memory: Option<u64>,
    /// Take the GPU to have no more than this free; the emulator gets the kernels' cases that do not fit
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub gpu_memory: Option<u64>,
    /// Take the GPU to have no more address space than this; below 8TiB the guards are narrower
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub address_space: Option<u64>,
    /// How long one pass of a Python target may take, not counting compilation [default: by the case's size]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// On a GPU, use only `unmapped` guards, only `sink` guards or only `slack` [default: unmapped until a target faults]
    #[arg(long, value_name = "MODE", value_parser = guards)]
    pub guards: Option<Guards>,
    /// On a GPU, do not also run cases through the emulator's checkers
    #[arg(long)]
    pub gpu_only: bool,
    #[command(flatten)]
    pub keep: Keep,
}

/// What becomes of the results.
#[derive(Args, Clone, Default)]
pub struct Keep {
    /// The folder of saved cases
    #[arg(long, value_name = "DIR", default_value = "corpus")]
    pub corpus: PathBuf,
    /// Write report.html, report.json, junit.xml, report.sarif and summary.md here
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// Exit with 3 if any case was skipped or checked only in part
    #[arg(long)]
    pub strict: bool,
    /// Exit with 3 if one of these checks was off or had no case [default: all of them]
    #[arg(long, value_name = "CHECK,...", num_args = 0..=1, value_delimiter = ',', ignore_case = true,
          default_missing_value = "values,guards,races,sizes,dtypes")]
    pub require_checks: Vec<Check>,
    /// Exit with 3 if a target has fewer cases that passed whole
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub min_passed: u64,
}

fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.map_or_else(|| humantime::parse_duration(text), Ok).ok().filter(|time| !time.is_zero());
    time.ok_or("expected a time such as 30s, 5m or 2h".into())
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|&bytes| bytes > 0);
    bytes.ok_or("expected a size such as 512MiB or 8GiB".into())
}

fn guards(text: &str) -> Result<Guards, String> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|cause| cause.to_string())
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, with the target before this option")?;
    Ok((name.trim().into(), value.trim().into()))
}
