//! The library's interface: the same fuzzer, driven from a test or a fuzz target.

pub mod baseline;
pub mod fuzzing;
mod hooks;
mod inputs;

use std::fmt;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ndarray::ArrayD;

use crate::campaign::{self, Settings, Summary};
use crate::device::Guards;
use crate::findings::{Conclusion, Deduplicator, RawFailure};
use crate::model::verdict::{Effort, Verdict};
use crate::reference::library::LibraryReference;
use crate::report::{self, Document, diagnostic};
use crate::runner::{Answer, Backend, Budget, Oracle};
use crate::search::space::Space;
use crate::target::{self, Target, Tools};

pub use crate::reference::library::Inputs;

/// What to test, and where.
#[derive(Clone)]
pub struct Config {
    targets: Vec<String>,
    device: String,
    corpus: PathBuf,
    max_memory: Option<u64>,
    reference: Option<LibraryReference>,
}

/// Runs generated cases on a device. It can be kept in a `static` and shared among threads.
pub struct Fuzzer {
    targets: Vec<Arc<Target>>,
    spaces: Vec<Arc<Space>>,
    backend: &'static Backend,
    /// For one case.
    max_memory: u64,
    corpus: PathBuf,
    start: Instant,
    progress: Mutex<Progress>,
}

struct Progress {
    oracle: Oracle<'static>,
    /// For each target: its failures so far, and whether one of them faulted the GPU.
    history: Vec<(Deduplicator, bool)>,
    summary: Summary,
    shares: inputs::TimeShares,
}

/// One input to one target. `Debug` shows all of it.
#[derive(Clone)]
pub struct Case {
    target: Arc<Target>,
    case: crate::model::case::Case,
}

/// A finding, or the reason why something could not be checked. It prints as the command would.
pub struct Error {
    text: String,
    is_finding: bool,
}

impl Config {
    /// Each target is what the command line takes: a built-in name, a group or a manifest's path.
    /// No targets means every built-in kernel.
    pub fn new<S: AsRef<str>>(targets: &[S]) -> Self {
        let targets = targets.iter().map(|name| name.as_ref().into()).collect();
        Self { targets, device: "auto".into(), corpus: "corpus".into(), max_memory: None, reference: None }
    }

    /// `auto` (the default), `cuda`, `cuda:N` or `emu`.
    pub fn device(self, device: &str) -> Self {
        Self { device: device.into(), ..self }
    }

    /// Where findings are saved, and known bugs looked up. The default is `corpus`.
    pub fn corpus(self, folder: impl Into<PathBuf>) -> Self {
        Self { corpus: folder.into(), ..self }
    }

    /// The most bytes for one case's buffers. The default is what the device has free.
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// The reference for an op that a manifest declares. It returns each output, in the order of
    /// the declaration. It must be a pure function, for it is also run on other values to find
    /// how far a sound kernel may be from it.
    pub fn reference(self, reference: impl Fn(&Inputs) -> Vec<ArrayD<f64>> + Send + Sync + 'static) -> Self {
        Self { reference: Some(LibraryReference(Arc::new(reference))), ..self }
    }

    /// Starts the device and loads the targets.
    pub fn open(self) -> Result<Fuzzer, Error> {
        hooks::keep_linked();
        let choice =
            self.device.parse().map_err(|why| crate::model::error::Error::input(format!("{}: {why}", self.device)))?;
        let mut backend = Backend::open(
            choice,
            Budget { max_memory: self.max_memory, ..Budget::default() },
            &Tools::default(),
            Arc::default(),
        )?;
        backend.library_reference = self.reference;
        let targets = target::find_all(&self.targets, &backend.tools)?;
        // The oracle borrows it, and it is small.
        let backend = Box::leak(Box::new(backend));
        let spaces = targets.iter().map(|target| Space::of(target).map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
        let history = targets.iter().zip(&spaces);
        let history =
            history.map(|(target, space)| (Deduplicator::new(target.clone(), space.clone(), false), false)).collect();
        let (summary, shares) = (Summary::new(&targets), inputs::TimeShares::new());
        let oracle = Oracle::new(backend);
        let max_memory = targets.iter().map(|target| oracle.memory_for(target)).min().unwrap_or(0);
        let progress = Progress { oracle, history, summary, shares };
        Ok(Fuzzer {
            targets,
            spaces,
            backend,
            max_memory,
            corpus: self.corpus,
            start: Instant::now(),
            progress: Mutex::new(progress),
        })
    }
}

impl Fuzzer {
    /// The case that the bytes stand for. Any bytes make a valid case, and zeros the plainest.
    /// What they stand for may change with the version: saved case files do not.
    pub fn case(&self, bytes: &[u8]) -> Result<Case, Error> {
        let (index, case) = inputs::case(&self.spaces, self.max_memory, bytes)?;
        Ok(Case { case, target: self.targets[index].clone() })
    }

    /// Runs one case, and saves nothing. It suits `proptest!`, which does its own shrinking.
    /// A case that the device cannot run, or runs only in part, is no error.
    pub fn check(&self, case: &Case) -> Result<(), Error> {
        match self.run(case, false)?.2.verdict {
            Verdict::Fail(failure) => {
                let place = failure.source().map_or(String::new(), |source| format!(" at {source}"));
                Err(Error {
                    text: format!("{}{place}: {}, with {}", failure.kind, failure.message, case.case),
                    is_finding: true,
                })
            }
            _ => Ok(()),
        }
    }

    /// The body of a fuzz target. The branches that the kernel takes on the emulator count as
    /// libFuzzer's coverage. A failure is shrunk, saved and returned, once for each symptom,
    /// unless the corpus marks it as known. Large cases get half of the time, and are skipped
    /// while they have had more.
    pub fn fuzz_one(&self, case: &Case) -> Result<(), Error> {
        self.fuzz_case(case, true)
    }

    /// The same with no coverage, to measure what that is worth.
    #[doc(hidden)]
    pub fn fuzz_one_blind(&self, case: &Case) -> Result<(), Error> {
        self.fuzz_case(case, false)
    }

    fn fuzz_case(&self, case: &Case, gives_coverage: bool) -> Result<(), Error> {
        let (mut progress, index, answer) = self.run(case, true)?;
        if let Some(reached) = answer.reached.as_ref().filter(|_| gives_coverage) {
            hooks::feed_libfuzzer(rustc_hash::FxBuildHasher.hash_one(case.target.name()), reached);
        }
        let (Progress { oracle, history, summary, .. }, mut news) = (&mut *progress, Vec::new());
        for raw in RawFailure::all(&case.case, &answer.verdict, Effort::Quick) {
            let Conclusion::Found(finding, _) = history[index].0.investigate(oracle, raw, &self.corpus, &|_| {})?
            else {
                continue;
            };
            news.extend(
                finding.saved.known.is_none().then(|| diagnostic::plain(&diagnostic::finding(&case.target, &finding))),
            );
            summary.targets[index].findings.push(*finding);
        }
        if news.is_empty() { Ok(()) } else { Err(Error { text: news.join("\n\n"), is_finding: true }) }
    }

    /// A table of what [`Self::check`] and [`Self::fuzz_one`] have passed, checked in part and
    /// skipped so far, with the kernels' branches that they reached.
    pub fn summary(&self) -> String {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        report::table(&Document::new(&progress.summary, Some(self.backend), self.start.elapsed()))
    }

    /// Runs `cases` cases of each target, as `warpfuzz fuzz --cases N --seed S` does.
    pub fn fuzz(&self, cases: u64, seed: u64) -> Result<(), Error> {
        let (jobs, corpus) = (self.backend.default_jobs(&self.targets, false, false), self.corpus.clone());
        let settings = Settings { cases: Some(cases), seed, jobs, corpus, ..Settings::default() };
        self.conclude(&campaign::fuzz(&self.targets, self.backend, &settings, &|_| {})?)
    }

    /// Runs the corpus's cases of these targets, as `warpfuzz replay` does.
    pub fn replay(&self) -> Result<(), Error> {
        self.conclude(&campaign::replay_own(&self.corpus, &self.corpus, &self.targets, self.backend))
    }

    fn run(&self, case: &Case, shares_time: bool) -> Result<(MutexGuard<'_, Progress>, usize, Answer), Error> {
        let index = self.targets.iter().position(|own| Arc::ptr_eq(own, &case.target));
        let index = index.ok_or_else(|| crate::model::error::Error::input("the case comes from another `Fuzzer`"))?;
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let guards = if progress.history[index].1 { Guards::Sink } else { Guards::Unmapped };
        let sizes = case.target.manifest.admit(&case.case).ok();
        let (work, start) =
            (sizes.and_then(|sizes| case.target.schema().work(&sizes).ok()).unwrap_or(0), Instant::now());
        let answer = match shares_time && !progress.shares.allow(work) {
            true => Verdict::Skip("cases of its size had had their share of the time".into()).into(),
            false => progress.oracle.check(&case.target, &case.case, guards, Effort::Quick)?,
        };
        progress.shares.charge(work, start.elapsed());
        progress.history[index].1 |= answer.faults > 0;
        let counts = &mut progress.summary.targets[index];
        counts.count(&case.case, &answer.verdict, self.backend.guards(guards));
        if let Some(reached) = &answer.reached {
            counts.covered.add(reached);
        }
        Ok((progress, index, answer))
    }

    fn conclude(&self, summary: &Summary) -> Result<(), Error> {
        let document = Document::new(summary, Some(self.backend), self.start.elapsed());
        let findings = document.findings().map(|(_, finding)| finding.diagnostic.clone());
        let text = findings.chain(report::problems(&document)).chain([report::table(&document)]);
        match document.exit_status() {
            0 => Ok(()),
            status => Err(Error { text: text.collect::<Vec<_>>().join("\n\n"), is_finding: status == 1 }),
        }
    }
}

impl Error {
    /// Whether a kernel failed, as opposed to the set-up or the machine.
    pub fn is_finding(&self) -> bool {
        self.is_finding
    }
}

#[doc(hidden)]
impl From<crate::model::error::Error> for Error {
    fn from(error: crate::model::error::Error) -> Self {
        Self { text: diagnostic::plain(&diagnostic::error(&error)), is_finding: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The same as `Display`, since a failed test shows this one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\n{}\n", self.text)
    }
}

impl std::error::Error for Error {}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.target.name(), self.case)?;
        let json = |tensor| serde_json::to_string(tensor).unwrap_or_default();
        self.case.tensors.iter().try_for_each(|(name, tensor)| write!(f, "\n  {name} = {}", json(tensor)))
    }
}
