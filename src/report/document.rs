//! What a command found, as data: the `--json` document, from which every report is made.
//!
//! Scripts depend on it, and `merge` reads old ones: add fields, and never rename or remove one.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::defects::{self, Defect};
use super::diagnostic;
use super::unchecked::{self, Check};
use crate::campaign::program::ProgramSummary;
use crate::campaign::{Cases, Edge, Replayed, Shard, Status, Summary, TargetSummary};
use crate::device::Guards;
use crate::device::emu::CoverageReport;
use crate::findings::corpus::Saved;
use crate::findings::{Finding, Signature};
use crate::model::error::Error;
use crate::model::verdict::Kind;
use crate::runner::Backend;
use crate::target::Target;
use crate::target::recorded::Origin;

/// Lines of source on each side of a finding's own.
const CONTEXT: u32 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document {
    pub seconds: f64,
    pub version: String,
    pub seed: Option<String>,
    pub shard: Option<Shard>,
    /// After a merge: the shards that left no report, or an unfinished one.
    pub missing_shards: Vec<Shard>,
    pub device_name: Option<String>,
    pub max_memory: Option<u64>,
    pub interrupted: bool,
    pub strict: bool,
    /// What `--require-checks` and `--min-passed` ask for.
    #[serde(default)]
    pub required_checks: Vec<Check>,
    #[serde(default)]
    pub min_passed: u64,
    /// It follows from the targets' findings, so a merge makes it afresh.
    #[serde(skip_deserializing)]
    pub defects: Vec<Defect>,
    /// For `warpfuzz run`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramSummary>,
    pub targets: Vec<TargetEntry>,
    pub files: Vec<Replayed>,
    pub errors: Vec<ErrorEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetEntry {
    pub name: String,
    pub device: String,
    pub cases: Cases,
    pub passed_by_dtype: BTreeMap<String, u64>,
    pub partial_reasons: BTreeMap<String, u64>,
    pub skip_reasons: BTreeMap<String, u64>,
    #[serde(default)]
    pub refusals: BTreeMap<String, u64>,
    #[serde(default)]
    pub elements_checked: u64,
    pub cases_over_2_31: u64,
    pub cases_digest: String,
    pub cases_emulated_beside: u64,
    #[serde(default)]
    pub dry_runs: u64,
    pub guards: Vec<Guards>,
    pub edges: IndexMap<String, Edge>,
    pub coverage: Option<CoverageReport>,
    pub built_in: bool,
    pub has_reference: bool,
    pub limits: Vec<String>,
    /// For each message in `refusals`, the smallest case that was found to get it.
    #[serde(default)]
    pub smallest_refused: BTreeMap<String, String>,
    /// Its cases were generated, and not only given or replayed.
    #[serde(default)]
    pub searched: bool,
    /// Whether any value was compared, in a case that failed too. An old report does not say.
    #[serde(default)]
    pub compared_values: Option<bool>,
    #[serde(default)]
    pub cases_over_2_31_compared: u64,
    /// The part of `unchecked` that does not follow from the counts, which a merge needs apart.
    #[serde(default)]
    pub checks_off: Vec<String>,
    #[serde(default)]
    pub unchecked: Vec<String>,
    /// What became of the case with the sizes of the user's example, if there is one.
    #[serde(default)]
    pub own_shape: Option<Status>,
    /// The dims and parameters whose change makes the target compile.
    #[serde(default)]
    pub compiles_for: Vec<String>,
    /// The kernels that a Python target launched on a GPU, and for each whether it did so in a case past 2^31.
    #[serde(default)]
    pub kernels: BTreeMap<String, bool>,
    pub findings: Vec<FindingEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingEntry {
    pub kind: Kind,
    pub file: Option<String>,
    pub dims: IndexMap<String, i64>,
    pub params: IndexMap<String, i64>,
    /// The parameters that are no plain integers.
    #[serde(default)]
    pub choices: IndexMap<String, serde_json::Value>,
    /// For a target with an example: whether that showed it.
    #[serde(default)]
    pub at_own_shape: Option<bool>,
    /// Where a program made the call, if `warpfuzz run` found it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Origin>,
    pub source: Option<String>,
    pub buffer: Option<String>,
    pub message: String,
    pub notes: Vec<String>,
    pub explanation: Vec<String>,
    pub fingerprint: String,
    #[serde(default)]
    pub signature: Option<Signature>,
    /// Why it is accepted for now.
    pub known: Option<String>,
    pub found_after_seconds: Option<f64>,
    pub shrink_seconds: Option<f64>,
    /// The finding as the terminal shows it.
    pub diagnostic: String,
    /// Where it happened or, failing that, where the kernel starts.
    pub places: Vec<Excerpt>,
    /// For each probe, the value of the quantity that explains the finding, and whether it failed.
    pub probes: Vec<(i64, bool)>,
    /// The case file, so that a report can travel alone. Standard output leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<Saved>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    /// From the project's root, for a user's kernel.
    pub path: String,
    pub line: u32,
    pub label: String,
    pub lines: Vec<(u32, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorEntry {
    /// `input` or `harness`.
    pub kind: String,
    pub message: String,
}

impl From<&Error> for ErrorEntry {
    fn from(error: &Error) -> Self {
        let kind = if matches!(error, Error::Harness(_)) { "harness" } else { "input" };
        Self { kind: kind.into(), message: error.to_string() }
    }
}

impl Document {
    pub fn new(summary: &Summary, backend: Option<&Backend>, elapsed: Duration) -> Self {
        let entries = |backend| {
            summary.targets.iter().map(|target| TargetEntry::new(target, backend, summary.is_search)).collect()
        };
        Self {
            seconds: elapsed.as_secs_f64(),
            version: env!("CARGO_PKG_VERSION").into(),
            device_name: backend.map(|backend| backend.info.name.clone()),
            max_memory: backend.map(|backend| backend.max_memory),
            interrupted: backend.is_some_and(Backend::is_interrupted),
            targets: backend.map(entries).unwrap_or_default(),
            files: summary.files.clone(),
            errors: summary.errors.iter().map(ErrorEntry::from).collect(),
            ..Self::default()
        }
        .with_defects()
    }

    pub(super) fn with_defects(self) -> Self {
        Self { defects: defects::group(&self), ..self }
    }

    pub fn findings(&self) -> impl Iterator<Item = (&TargetEntry, &FindingEntry)> {
        self.targets.iter().flat_map(|target| target.findings.iter().map(move |finding| (target, finding)))
    }

    pub fn without_case_files(mut self) -> Self {
        self.targets.iter_mut().flat_map(|target| &mut target.findings).for_each(|finding| finding.saved = None);
        self
    }

    /// Why a target's clean row cannot be trusted, if it cannot.
    pub fn shortfall(&self, target: &TargetEntry) -> Option<String> {
        let Cases { passed, partial, failed, skipped } = target.cases;
        // A given case may have no values, as an empty or an invalid one does, or may end in a known fault.
        let should_compare = target.has_reference && (target.searched || partial > 0 && failed == 0);
        // A job's demands are on what it searched, and not on the other targets that its corpus has cases for.
        let is_held = target.searched || self.targets.iter().all(|other| !other.searched);
        let required = target.unchecked.iter().find(|entry| is_held && self.is_required(entry));
        if skipped == target.cases.total() {
            Some("no case was checked".into())
        } else if should_compare && target.compared_values == Some(false) {
            Some("it has a reference, and no value was compared".into())
        } else if is_held && passed < self.min_passed {
            Some(format!("{passed} cases passed, and --min-passed asks for {}", self.min_passed))
        } else if self.strict && partial + skipped > 0 {
            Some("some cases were skipped, or checked only in part".into())
        } else {
            required.map(|entry| format!("--require-checks asks for what was not checked ({entry})"))
        }
    }

    /// Whether an entry of `unchecked` is one that the job may not have.
    fn is_required(&self, entry: &str) -> bool {
        self.required_checks.iter().any(|check| check.is_subject_of(entry))
    }

    pub fn exit_status(&self) -> u8 {
        let has_news = |target: &TargetEntry| match &target.findings[..] {
            [] => target.cases.failed > 0,
            findings => findings.iter().any(|finding| finding.known.is_none()),
        };
        let is_whole = !self.interrupted && self.errors.is_empty() && self.missing_shards.is_empty();
        if let Some(program) = &self.program {
            match program.status {
                _ if program.unsaved.is_some() || self.findings().next().is_some() => 1,
                0 if !self.errors.is_empty() => 3,
                status => status,
            }
        } else if self.errors.iter().any(|error| error.kind == "input") {
            2
        } else if self.targets.iter().any(has_news) {
            1
        } else if !is_whole || self.targets.iter().any(|target| self.shortfall(target).is_some()) {
            3
        } else {
            0
        }
    }
}

impl TargetEntry {
    fn new(summary: &TargetSummary, backend: &Backend, searched: bool) -> Self {
        let target = &summary.target;
        let mut entry = Self {
            name: target.name().into(),
            device: backend.label(),
            cases: summary.cases,
            passed_by_dtype: summary.passed_by_dtype.clone(),
            partial_reasons: summary.partial_reasons.clone(),
            skip_reasons: summary.skip_reasons.clone(),
            refusals: summary.refusals.clone(),
            elements_checked: summary.elements,
            cases_over_2_31: summary.huge,
            cases_digest: format!("{:016x}", summary.digest),
            cases_emulated_beside: summary.emulated,
            dry_runs: summary.dry_runs,
            guards: summary.guards.clone(),
            edges: summary.edges.clone(),
            coverage: target.cuda.as_ref().and_then(|cuda| summary.covered.report(cuda)),
            built_in: target.is_built_in(),
            has_reference: target.manifest.op.reference.is_some() || backend.library_reference.is_some(),
            limits: target.limits(),
            findings: summary.findings.iter().map(|finding| FindingEntry::new(target, finding)).collect(),
            smallest_refused: summary.smallest_refused.clone(),
            searched,
            compared_values: Some(summary.elements + summary.elements_in_failures > 0),
            cases_over_2_31_compared: summary.huge_compared,
            checks_off: unchecked::checks_off(summary, backend, searched),
            unchecked: Vec::new(),
            own_shape: summary.own_shape,
            compiles_for: summary.compiles_for.clone(),
            kernels: summary.kernels.clone(),
        };
        entry.list_unchecked();
        entry
    }
}

impl FindingEntry {
    pub fn new(target: &Target, finding: &Finding) -> Self {
        let (saved, failure) = (&finding.saved, &finding.saved.finding);
        let mut places: Vec<_> =
            failure.sites.iter().map(|site| Excerpt::new(target, &site.file, site.line, site.who())).collect();
        let start =
            target.cuda.as_ref().and_then(|cuda| cuda.first_line(saved.case.dtype)).filter(|_| places.is_empty());
        places.extend(start.map(|(file, line)| Excerpt::new(target, &file, line, "the kernel starts here".into())));
        let ends = saved.explanation.threshold.iter().flat_map(|ends| [(ends.passes, false), (ends.fails, true)]);
        let mut probes: Vec<_> = saved.explanation.samples.iter().copied().chain(ends).collect();
        probes.sort_unstable();
        probes.dedup();
        Self {
            kind: failure.kind,
            file: finding.file.as_ref().map(|file| file.display().to_string()),
            dims: saved.case.dims.clone(),
            params: saved.case.params.clone(),
            choices: saved.case.choices.clone(),
            at_own_shape: finding.at_own_shape,
            program: saved.program.clone(),
            source: failure.source().or_else(|| saved.program.as_ref()?.source.clone()),
            buffer: failure.buffer.clone(),
            message: failure.message.clone(),
            notes: failure.notes.clone(),
            explanation: saved.explanation.lines(failure.kind),
            fingerprint: saved.fingerprint(),
            signature: Some(Signature::of(saved, Some(target))),
            known: saved.known.clone(),
            found_after_seconds: finding.found_after.map(|time| time.as_secs_f64()),
            shrink_seconds: finding.shrunk_in.map(|time| time.as_secs_f64()),
            diagnostic: diagnostic::plain(&diagnostic::finding(target, finding)),
            places,
            probes,
            saved: Some(saved.clone()),
        }
    }
}

impl Excerpt {
    fn new(target: &Target, file: &str, line: u32, label: String) -> Self {
        let text = target.source_text(file).unwrap_or_default();
        let near = (1..).zip(text.lines()).filter(|(number, _): &(u32, _)| number.abs_diff(line) <= CONTEXT);
        let lines = near.map(|(number, text)| (number, text.chars().take(240).collect())).collect();
        Self { path: target.source_path(file), line, label, lines }
    }
}
