//! The commands: from arguments to a job, and from its summary to an exit status.

mod args;
mod doctor;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::campaign::{self, Event, Settings, Summary, TargetSummary};
use crate::error::{Error, Result};
use crate::manifest::Build;
use crate::oracle::Backend;
use crate::ptx::Module;
use crate::report::{self, Console};
use crate::target::{self, Target, Tools};
use crate::{init, kernels, worker};
use args::{Cli, Command, Run};

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// Runs the `warpfuzz` command with this process's arguments.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|command| command == worker::COMMAND) {
        worker::serve();
    }
    let cli = Cli::parse();
    let mut session = Session {
        console: Console::new(cli.json),
        json: cli.json,
        start: Instant::now(),
        tools: Tools { capability: None, python: cli.python },
        backend: None,
        seed: None,
        strict: false,
    };
    let summary = match session.run(cli.command) {
        Ok(Some(summary)) => summary,
        Ok(None) => return ExitCode::SUCCESS,
        Err(error) => {
            session.console.show(Event::Problem(&error));
            Summary { targets: Vec::new(), errors: vec![error] }
        }
    };
    session.close(&summary)
}

struct Session {
    console: Console,
    json: bool,
    start: Instant,
    tools: Tools,
    backend: Option<Backend>,
    seed: Option<u64>,
    strict: bool,
}

fn find_named(name: Option<String>, backend: &Backend) -> Result<Option<Arc<Target>>> {
    name.map(|name| target::find_one(&name, &backend.tools).map(Arc::new)).transpose()
}

fn find_all(names: &[String], backend: &Backend) -> Result<Vec<Arc<Target>>> {
    let mut targets = Vec::new();
    for name in names {
        targets.extend(target::find(name, &backend.tools)?);
    }
    if names.is_empty() {
        targets = kernels::OPS.iter().map(|op| Target::builtin(&op.kernel)).collect::<Result<_>>()?;
    }
    let mut seen = std::collections::HashSet::new();
    Ok(targets.into_iter().filter(|target| seen.insert(target.stored_name())).map(Arc::new).collect())
}

fn next_steps(started: &init::Started) -> String {
    let init::Started { manifest, kernel, guesses, .. } = started;
    let guesses: String = guesses.iter().map(|guess| format!("  {guess}\n")).collect();
    let quoted = shlex::try_quote(manifest).unwrap_or_default();
    format!(
        "wrote {manifest} for `{kernel}`, with these guesses:\n{guesses}correct them, then run: warpfuzz fuzz {quoted}"
    )
}

/// A flag that Ctrl-C raises, so that work in hand is saved. A second Ctrl-C ends the process.
fn interrupt_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 3, flag.clone()).map_err(Error::harness)?;
        signal_hook::flag::register(signal, flag.clone()).map_err(Error::harness)?;
    }
    Ok(flag)
}

impl Session {
    /// `None` for the commands that run no case.
    fn run(&mut self, command: Command) -> Result<Option<Summary>> {
        Ok(Some(match command {
            Command::Fuzz { targets, time, cases, seed, jobs, fail_fast, no_shrink, run } => {
                let seed = *self.seed.insert(seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32));
                let (backend, console) = self.open(&run)?;
                let targets = find_all(&targets, backend)?;
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                let jobs = jobs.map_or(if backend.is_gpu() { 1 } else { cores }, usize::from);
                let time = time.or(cases.is_none().then_some(DEFAULT_TIME));
                let settings = Settings {
                    time,
                    cases: cases.map(u64::from),
                    seed,
                    jobs,
                    corpus: run.corpus,
                    fail_fast,
                    no_shrink,
                };
                campaign::fuzz(&targets, backend, &settings, &|event| console.show(event))
            }
            Command::Check { target, set, tensor, seed, run } => {
                let (backend, console) = self.open(&run)?;
                let target = Arc::new(target::find_one(&target, &backend.tools)?);
                let case = campaign::build_case(&target.space, &set, &tensor, seed)?;
                campaign::check(&target, case, backend, &run.corpus, &|event| console.show(event))?
            }
            Command::Replay { mut paths, target, run } => {
                paths.extend(paths.is_empty().then(|| run.corpus.clone()));
                let (backend, console) = self.open(&run)?;
                campaign::replay(&paths, find_named(target, backend)?, backend, &|event| console.show(event))
            }
            Command::Shrink { file, target, run } => {
                let (backend, console) = self.open(&run)?;
                campaign::shrink(&file, find_named(target, backend)?, backend, &|event| console.show(event))
            }
            Command::List { target: Some(file) } if target::is_code(Path::new(&file)) => {
                let ptx = target::read_code(Path::new(&file), Path::new(""), &Build::default(), &self.tools)?;
                let (text, kernels) = report::list_kernels(&Module::parse(&ptx)?);
                return Ok(self.answer(&text, json!({"kernels": kernels})));
            }
            Command::List { target } => {
                let targets = target.map_or_else(
                    || kernels::all().map(Target::builtin).collect(),
                    |name| target::find(&name, &self.tools),
                )?;
                let (text, listed) =
                    if let [one] = &targets[..] { report::list_one(one) } else { report::list_all(&targets) };
                return Ok(self.answer(&text, json!({"targets": listed})));
            }
            Command::Init { file, kernel, output, includes, defines } => {
                let build = Build { includes, defines, flags: Vec::new() };
                let started = init::start(&init::Request { file, kernel, output, build }, &self.tools)?;
                return Ok(self.answer(&next_steps(&started), json!(started)));
            }
            Command::Doctor => {
                let (text, document) = doctor::examine(&self.tools);
                return Ok(self.answer(&text, document));
            }
        }))
    }

    fn answer(&self, text: &str, mut document: Value) -> Option<Summary> {
        document["seconds"] = self.start.elapsed().as_secs_f64().into();
        if self.json {
            self.console.print_json(&document)
        } else {
            self.console.say(text)
        }
        None
    }

    fn open(&mut self, run: &Run) -> Result<(&Backend, &Console)> {
        self.strict = run.strict;
        let backend = self.backend.insert(Backend::open(run.device, run.max_memory, interrupt_flag()?)?);
        (backend.only_guards, backend.gpu_only) = (run.guards, run.gpu_only);
        backend.tools.python.clone_from(&self.tools.python);
        let why = backend.no_gpu.as_ref().map_or(String::new(), |why| format!(", since {why}"));
        let seed = self.seed.map_or(String::new(), |seed| format!("; seed {seed}"));
        self.console.status(&format!("device: {} ({}){why}{seed}", backend.label(), backend.info.name));
        Ok((backend, &self.console))
    }

    fn close(&self, summary: &Summary) -> ExitCode {
        self.console.finish();
        let (backend, elapsed) = (self.backend.as_ref(), self.start.elapsed());
        let interrupted = backend.is_some_and(Backend::is_interrupted);
        if interrupted {
            self.console.status("interrupted");
        }
        if self.json {
            self.console.print_json(&report::document(summary, backend, self.seed, elapsed));
        } else if let Some(backend) = backend.filter(|_| !summary.targets.is_empty() || summary.errors.is_empty()) {
            self.console.say(&report::closing(summary, backend, elapsed));
        }

        let is_unchecked = |s: &TargetSummary| s.skipped == s.cases() || (self.strict && s.partial + s.skipped > 0);
        ExitCode::from(if summary.errors.iter().any(|error| matches!(error, Error::Input { .. })) {
            2
        } else if summary.targets.iter().any(|s| s.failed > 0 || !s.findings.is_empty()) {
            1
        } else if interrupted || !summary.errors.is_empty() || summary.targets.iter().any(is_unchecked) {
            3
        } else {
            0
        })
    }
}
