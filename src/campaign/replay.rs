//! Running saved cases again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::triage::{Lead, Triage};
use super::{Event, Finding, Listener, Summary};
use crate::corpus::{self, Saved};
use crate::device::{Effort, Guards};
use crate::error::{Error, Result};
use crate::oracle::{Answer, Backend, Oracle};
use crate::shrink::Explanation;
use crate::target::{self, Target};
use crate::verdict::Verdict;

struct Replayer<'a> {
    oracle: Oracle<'a>,
    /// The target that the user named, in place of each file's own.
    named: Option<Arc<Target>>,
    stored: HashMap<String, Result<Arc<Target>>>,
    listener: Listener<'a>,
    summary: Summary,
}

/// A bad file is reported, and the others still run.
pub fn replay(paths: &[PathBuf], named: Option<Arc<Target>>, backend: &Backend, listener: Listener) -> Summary {
    let mut replayer = Replayer::new(named, backend, listener);
    for path in paths {
        let files = if path.is_dir() { corpus::files(path) } else { Ok(vec![path.clone()]) };
        for file in replayer.noting(path, files).unwrap_or_default().iter().take_while(|_| !backend.is_interrupted()) {
            let outcome = replayer.replay(file, path.is_dir());
            replayer.noting(file, outcome);
        }
    }
    replayer.summary
}

/// Goes on shrinking a saved case, and rewrites its file.
pub fn shrink(file: &Path, named: Option<Arc<Target>>, backend: &Backend, listener: Listener) -> Summary {
    let mut replayer = Replayer::new(named, backend, listener);
    let outcome = replayer.shrink(file);
    replayer.noting(file, outcome);
    replayer.summary
}

impl<'a> Replayer<'a> {
    fn new(named: Option<Arc<Target>>, backend: &'a Backend, listener: Listener<'a>) -> Self {
        let summary =
            Summary { targets: named.iter().cloned().map(super::TargetSummary::new).collect(), errors: Vec::new() };
        Self { oracle: Oracle::new(backend), named, stored: HashMap::new(), listener, summary }
    }

    fn noting<T>(&mut self, file: &Path, outcome: Result<T>) -> Option<T> {
        let name = file.display().to_string();
        let error = match outcome {
            Ok(value) => return Some(value),
            Err(error) if error.message().contains(&name) => error,
            Err(Error::Harness(why)) => Error::harness(format!("{name}: {why}")),
            Err(error) => error.about(name),
        };
        (self.listener)(Event::Problem(&error));
        self.summary.errors.push(error);
        None
    }

    /// The target that judged the case, and its answer.
    fn judge(&mut self, file: &Path, saved: &Saved) -> Result<(Arc<Target>, Answer)> {
        let find = || target::find_stored(&saved.target, &self.oracle.backend.tools).map(Arc::new);
        let target = self
            .named
            .clone()
            .map_or_else(|| self.stored.entry(saved.target.clone()).or_insert_with(find).clone(), Ok)?;
        let is_gpu = self.oracle.backend.is_gpu();
        // A case that failed only now and then gets as many chances as it took.
        let runs = if is_gpu && saved.reproduced[0] < saved.reproduced[1] { saved.reproduced[1].min(20) } else { 1 };
        let mut answer = self.oracle.examine(&target, &saved.case)?;
        for _ in 1..runs {
            if matches!(answer.verdict, Verdict::Pass(_)) {
                answer = self.oracle.examine(&target, &saved.case)?;
            }
        }
        self.summary.of(&target).count(&saved.case, &answer.verdict, self.oracle.backend.guards(Guards::Unmapped));
        (self.listener)(Event::Judged { subject: &file.display().to_string(), verdict: &answer.verdict });
        Ok((target, answer))
    }

    fn found(&mut self, target: &Arc<Target>, finding: Finding) {
        (self.listener)(Event::Found { target, finding: &finding });
        self.summary.of(target).findings.push(finding);
    }

    fn replay(&mut self, file: &Path, in_folder: bool) -> Result<()> {
        let mut saved = Saved::read(file)?;
        if in_folder && self.named.as_ref().is_some_and(|target| target.manifest().op.name != saved.case.op) {
            return Ok(());
        }
        if let (target, Answer { verdict: Verdict::Fail(failure), .. }) = self.judge(file, &saved)? {
            if saved.target != target.stored_name() || saved.finding.kind != failure.kind {
                saved.explanation = Explanation::default();
            }
            self.found(
                &target,
                Finding {
                    saved: Saved { finding: *failure, ..saved },
                    file: Some(file.into()),
                    found_after: None,
                    shrunk_in: None,
                },
            );
        }
        Ok(())
    }

    fn shrink(&mut self, file: &Path) -> Result<()> {
        let saved = Saved::read(file)?;
        let (target, Answer { verdict: Verdict::Fail(failure), emulated, .. }) = self.judge(file, &saved)? else {
            return Ok(());
        };
        let start = Instant::now();
        (self.listener)(Event::Shrinking { target: &target, failure: &failure });
        let lead = Lead { case: saved.case, failure: *failure, effort: Effort::Thorough, emulated };
        let shrunk = Triage::new(&mut self.oracle, &target, Vec::new()).run(lead)?;
        let saved = shrunk.ok_or_else(|| Error::harness("the timeout did not repeat"))?;
        let written = saved.write(file);
        self.found(
            &target,
            Finding {
                saved,
                file: written.is_ok().then(|| file.into()),
                found_after: None,
                shrunk_in: Some(start.elapsed()),
            },
        );
        written
    }
}
