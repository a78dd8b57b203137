//! References written in Python with NumPy. Each worker keeps one interpreter for each of them.
//!
//! Whatever goes wrong here is the reference's fault or the machine's, so it is never a finding.

mod process;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;

use crate::error::{Error, Result, Source};
use crate::op::PythonFunction;
use crate::tensor::DType;
use process::{Process, Reply, Silence};

/// Long enough to import PyTorch from a slow disk.
const IMPORT_TIME: Duration = Duration::from_secs(60);
const QUICK_TIME: Duration = Duration::from_secs(10);
const THOROUGH_TIME: Duration = Duration::from_secs(300);
/// Even loops in plain Python do this much work in time, so a reference that does not has hung.
const SMALL_WORK: u64 = 1 << 12;

/// Loads and calls the user's functions, for references and for Python targets.
pub const USER_SCRIPT: &str = include_str!("warpfuzz_user.py");

/// The interpreter that `--python` names, or else the active environment's.
pub fn interpreter(named: Option<&Path>) -> &Path {
    named.unwrap_or(Path::new("python3"))
}

#[derive(Serialize)]
pub struct Array<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub shape: Vec<u64>,
}

#[derive(Serialize)]
pub struct Output<'a> {
    #[serde(flatten)]
    pub array: Array<'a>,
    /// The request carries what the kernel wrote, and the reply what it should have.
    pub compared: bool,
    pub bounded: bool,
    /// The reference may return only the rows in use.
    pub rows_used: bool,
    /// The most terms in a sum behind one element.
    pub terms: u64,
    pub roundoff: f64,
}

#[derive(Serialize)]
pub struct Request<'a> {
    /// The case in words, for errors.
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub work: u64,
    #[serde(skip)]
    pub thorough: bool,
    pub sizes: IndexMap<&'a str, i128>,
    /// The accumulator's.
    pub roundoff: f64,
    pub inputs: Vec<Array<'a>>,
    pub outputs: Vec<Output<'a>>,
    /// Each input in row-major order, then each compared output with a byte for each element that
    /// says whether it is unknown.
    #[serde(skip)]
    pub data: Vec<u8>,
}

/// The bits of one output's right values as f64 or i64, and of their bounds as f64. A bound of
/// NaN means that the reference has no say.
pub struct Values {
    pub values: Vec<u64>,
    pub bounds: Vec<u64>,
}

pub enum Answer {
    /// For each compared output.
    Values(Vec<Values>),
    Unchecked(String),
}

#[derive(Debug)]
pub struct Reference {
    function: PythonFunction,
    file: PathBuf,
    manifest: Arc<Source>,
    named_interpreter: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    process: Option<Process>,
    /// The least work on which the reference ran out of time.
    too_slow: Option<u64>,
}

impl Reference {
    /// `folder` is the manifest's. Nothing starts until the first request.
    pub fn new(
        function: PythonFunction,
        folder: &Path,
        manifest: Arc<Source>,
        python: Option<PathBuf>,
    ) -> Result<Self> {
        let file = folder.join(&function.file);
        if let Err(cause) = std::fs::File::open(&file) {
            return Err(manifest.error(function.span, format!("cannot read {}: {cause}", file.display())));
        }
        Ok(Self { function, file, manifest, named_interpreter: python, state: Mutex::default() })
    }

    pub fn ask(&self, request: &Request) -> Result<Answer> {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let too_slow = || Ok(Answer::Unchecked("the Python reference is too slow for a case of this size".into()));
        let is_small = request.work <= SMALL_WORK;
        if !is_small && !request.thorough && state.too_slow.is_some_and(|work| request.work > work / 16) {
            return too_slow();
        }
        let mut process = state.process.take().map_or_else(|| self.start(), Ok)?;
        let patience = if request.thorough && !is_small { THOROUGH_TIME } else { QUICK_TIME };
        let mut message = serde_json::to_vec(request).map_err(Error::harness)?;
        message.push(b'\n');
        message.extend(&request.data);
        let during = format!("on {}", request.subject);
        let answer = process.ask(&message, patience).and_then(|reply| match reply {
            Reply::Lengths(lengths) => {
                let read = |&len| Ok(Values { values: process.read_words(len)?, bounds: process.read_words(len)? });
                lengths.iter().map(read).collect::<std::result::Result<_, _>>().map(Answer::Values).map(Ok)
            }
            Reply::Unchecked(why) => Ok(Ok(Answer::Unchecked(why))),
            Reply::Error { message, line } => Ok(Err(self.error(&during, &message, line))),
        });
        match answer {
            Ok(answer) => {
                state.process = Some(process);
                answer
            }
            Err(Silence::TimedOut) if !is_small => {
                state.too_slow = Some(request.work.min(state.too_slow.unwrap_or(u64::MAX)));
                too_slow()
            }
            Err(silence) => Err(self.silent(&during, silence, patience)),
        }
    }

    fn start(&self) -> Result<Process> {
        let python = interpreter(self.named_interpreter.as_deref());
        let unusable = |why: String| {
            let advice = "`pip install numpy`, or name another interpreter with --python";
            let (name, python) = (&self.function.name, python.display());
            let message = format!("the reference `{name}` needs Python with NumPy, and {python} {why}: {advice}");
            if self.named_interpreter.is_some() { Error::input(message) } else { Error::harness(message) }
        };
        let mut process = Process::spawn(python, &self.file, &self.function.name)
            .map_err(|cause| unusable(format!("does not start ({cause})")))?;
        match process.ask(&[], IMPORT_TIME) {
            Ok(Reply::Error { message, line }) => Err(self.error("to load", &message, line)),
            Ok(_) => Ok(process),
            Err(Silence::Ended(_, Some(said))) => Err(unusable(format!("says \"{said}\""))),
            Err(silence) => Err(self.silent("to load", silence, IMPORT_TIME)),
        }
    }

    fn silent(&self, during: &str, silence: Silence, patience: Duration) -> Error {
        let why = match silence {
            Silence::TimedOut => format!("it gave no answer in {} s", patience.as_secs()),
            Silence::Ended(status, _) => format!("its interpreter ended ({status})"),
        };
        self.error(during, &why, None)
    }

    /// Points at the line of Python if there is one, and else at the manifest.
    fn error(&self, during: &str, why: &str, line: Option<usize>) -> Error {
        let message = format!("the reference `{}` failed {during}: {why}", self.function.name);
        let located = line.and_then(|line| error_at(&self.file, line, &message));
        located.unwrap_or_else(|| self.manifest.error(self.function.span.clone(), message))
    }
}

/// An error that quotes a line of a script, if that can be read.
pub fn error_at(file: &Path, line: usize, message: &str) -> Option<Error> {
    let source = Source::read(file, 1 << 24).ok()?;
    let text = source.text.lines().nth(line.saturating_sub(1)).unwrap_or("");
    Some(source.error_at(line, 1 + text.len() - text.trim_start().len(), message))
}
