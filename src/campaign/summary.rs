//! What a command found, and how much it checked.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Event, Listener};
use crate::device::Guards;
use crate::device::emu::Covered;
use crate::findings::Finding;
use crate::model::case::Case;
use crate::model::error::Error;
use crate::model::verdict::Verdict;
use crate::reference::TURNED_DOWN;
use crate::runner::{EDGE_CLASSES, Edge, Tags, promised_edges};
use crate::target::Target;

const MAX_REASONS: usize = 32;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cases {
    pub passed: u64,
    pub partial: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl Cases {
    pub fn total(self) -> u64 {
        self.passed + self.partial + self.failed + self.skipped
    }
}

impl fmt::Display for Cases {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { passed, partial, failed, skipped } = self;
        write!(f, "{passed} passed, {partial} partial, {failed} failed, {skipped} skipped")
    }
}

/// What became of one saved case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replayed {
    pub file: String,
    pub target: String,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Partial,
    Skipped,
    Failed,
    /// It fails, and is marked as known.
    Known,
    /// It passes, and is marked as known.
    Fixed,
}

#[derive(Debug)]
pub struct TargetSummary {
    pub target: Arc<Target>,
    pub cases: Cases,
    pub passed_by_dtype: BTreeMap<String, u64>,
    /// The classes that the target promises to handle.
    pub edges: IndexMap<String, Edge>,
    /// Why cases were checked only in part, or skipped, and how many for each reason.
    pub partial_reasons: BTreeMap<String, u64>,
    pub skip_reasons: BTreeMap<String, u64>,
    /// The skipped cases that the target's own code turned down, by its message.
    pub refusals: BTreeMap<String, u64>,
    /// For each of those messages, the smallest case that was found to get it.
    pub smallest_refused: BTreeMap<String, String>,
    /// Cases that ran with a buffer that really holds more than 2^31 elements.
    pub huge: u64,
    /// Output elements that were compared, in the cases that did not fail.
    pub elements: u64,
    /// The same in the cases that passed whole, and in those that failed.
    elements_passed: u64,
    pub elements_in_failures: u64,
    /// The huge cases in which some value was compared.
    pub huge_compared: u64,
    /// The sum of the cases' digests: equal for two runs of the same cases, in any order.
    pub digest: u64,
    /// The guard modes that ran on a GPU.
    pub guards: Vec<Guards>,
    /// Cases that went through the emulator's checkers beside a GPU. They count nowhere else.
    pub emulated: u64,
    /// Cases of which only the host code ran. They too count nowhere else.
    pub dry_runs: u64,
    pub covered: Covered,
    /// What became of the case with the sizes of the user's example, if there is one.
    pub own_shape: Option<Status>,
    /// The dims and parameters whose change makes the target compile.
    pub compiles_for: Vec<String>,
    /// The kernels that a Python target launched on a GPU, and for each whether it did so in a huge case.
    pub kernels: BTreeMap<String, bool>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub targets: Vec<TargetSummary>,
    pub files: Vec<Replayed>,
    pub errors: Vec<Error>,
    /// The cases were generated, and so were meant to cover all that the targets promise.
    pub is_search: bool,
}

/// A message may differ for each case, and a campaign must not grow with them.
fn count_reason(reasons: &mut BTreeMap<String, u64>, why: &str) {
    let why = if reasons.len() < MAX_REASONS || reasons.contains_key(why) { why } else { "other reasons" };
    *reasons.entry(why.into()).or_default() += 1;
}

impl TargetSummary {
    /// Whether the refusal that was just counted is the first with its message.
    pub fn is_first_refusal(&self, why: &str) -> bool {
        self.refusals.get(why) == Some(&1)
    }

    /// A reference may turn a case down. One that takes none is broken.
    fn broken_reference(&self) -> Option<Error> {
        let refusals = self.partial_reasons.iter().filter(|(why, _)| why.starts_with(TURNED_DOWN));
        let (why, _) = refusals
            .max_by_key(|(_, count)| **count)
            .filter(|_| self.elements_passed == 0 && self.findings.is_empty())?;
        let manifest = &self.target.manifest;
        let code = manifest.callable.as_ref()?.cpu.as_ref().filter(|_| !self.target.is_built_in())?;
        Some(manifest.source.error(code.span(), format!("no case was compared whole, for {why}")))
    }

    pub fn new(target: Arc<Target>) -> Self {
        let promised = EDGE_CLASSES.into_iter().zip(promised_edges(&target)).filter(|(_, promised)| *promised);
        Self {
            cases: Cases::default(),
            passed_by_dtype: target.manifest.promise.dtypes.iter().map(|dtype| (dtype.to_string(), 0)).collect(),
            edges: promised.map(|(class, _)| (class.into(), Edge::default())).collect(),
            target,
            partial_reasons: BTreeMap::new(),
            skip_reasons: BTreeMap::new(),
            refusals: BTreeMap::new(),
            huge: 0,
            elements: 0,
            elements_passed: 0,
            elements_in_failures: 0,
            huge_compared: 0,
            smallest_refused: BTreeMap::new(),
            digest: 0,
            guards: Vec::new(),
            emulated: 0,
            dry_runs: 0,
            covered: Covered::default(),
            own_shape: None,
            compiles_for: Vec::new(),
            kernels: BTreeMap::new(),
            findings: Vec::new(),
        }
    }

    /// `guards` is `None` on the emulator.
    pub fn count(&mut self, case: &Case, verdict: &Verdict, guards: Option<Guards>) {
        self.count_tags(Tags::of(&self.target, case), verdict, guards);
    }

    pub fn count_tags(&mut self, tags: Tags, verdict: &Verdict, guards: Option<Guards>) {
        self.digest = self.digest.wrapping_add(tags.digest);
        match verdict {
            Verdict::Fail(failure) => {
                self.cases.failed += 1;
                self.elements_in_failures += failure.compared;
            }
            Verdict::Pass(checked) => match &checked.partial {
                None => {
                    self.cases.passed += 1;
                    self.elements_passed += checked.elements;
                    self.passed_by_dtype.get_mut(tags.dtype.name()).into_iter().for_each(|count| *count += 1);
                }
                Some(why) => {
                    self.cases.partial += 1;
                    count_reason(&mut self.partial_reasons, why);
                }
            },
            Verdict::Skip(why) | Verdict::Inconclusive(why) | Verdict::Refused(why) => {
                self.cases.skipped += 1;
                let reasons =
                    if matches!(verdict, Verdict::Refused(_)) { &mut self.refusals } else { &mut self.skip_reasons };
                return count_reason(reasons, why);
            }
        }
        let elements = if let Verdict::Pass(checked) = verdict { checked.elements } else { 0 };
        self.elements += elements;
        self.huge_compared += u64::from(tags.is_huge() && elements + verdict.failure().map_or(0, |it| it.compared) > 0);
        self.huge += u64::from(tags.is_huge());
        for class in tags.classes() {
            if let Some(edge) = self.edges.get_mut(class) {
                (edge.tried, edge.failed) = (edge.tried + 1, edge.failed + u64::from(verdict.failure().is_some()));
            }
        }
        self.guards.extend(guards.filter(|guards| !self.guards.contains(guards)));
    }
}

impl Summary {
    pub(super) fn blame_references(&mut self, listener: Listener) {
        for error in self.targets.iter().filter_map(TargetSummary::broken_reference) {
            listener(Event::Problem(&error));
            self.errors.push(error);
        }
    }

    pub fn new(targets: &[Arc<Target>]) -> Self {
        Self { targets: targets.iter().cloned().map(TargetSummary::new).collect(), ..Self::default() }
    }

    pub fn of(&mut self, target: &Arc<Target>) -> &mut TargetSummary {
        let known = self.targets.iter().position(|summary| Arc::ptr_eq(&summary.target, target));
        self.targets.extend(known.is_none().then(|| TargetSummary::new(target.clone())));
        let index = known.unwrap_or(self.targets.len() - 1);
        &mut self.targets[index]
    }
}
