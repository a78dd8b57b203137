//! What a command found, and how much it checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::case::Case;
use crate::corpus::Saved;
use crate::device::Guards;
use crate::emu::Covered;
use crate::error::Error;
use crate::target::Target;
use crate::verdict::Verdict;

#[derive(Clone, Debug)]
pub struct Finding {
    pub saved: Saved,
    /// `None` if it could not be saved.
    pub file: Option<PathBuf>,
    /// From the start of the campaign to its first failure.
    pub found_after: Option<Duration>,
    pub shrunk_in: Option<Duration>,
}

#[derive(Debug)]
pub struct TargetSummary {
    pub target: Arc<Target>,
    pub passed: u64,
    pub partial: u64,
    pub failed: u64,
    pub skipped: u64,
    /// Why cases were checked only in part, or skipped, and how many for each reason.
    pub partial_reasons: BTreeMap<String, u64>,
    pub skip_reasons: BTreeMap<String, u64>,
    /// Cases that ran with a buffer that really holds more than 2^31 elements.
    pub huge: u64,
    /// The sum of the cases' digests: equal for two runs of the same cases, in any order.
    pub digest: u64,
    /// The guard modes that ran on a GPU.
    pub guards: Vec<Guards>,
    /// Cases that went through the emulator's checkers beside a GPU. They count nowhere else.
    pub emulated: u64,
    pub covered: Covered,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub targets: Vec<TargetSummary>,
    pub errors: Vec<Error>,
}

impl TargetSummary {
    pub fn new(target: Arc<Target>) -> Self {
        Self {
            target,
            passed: 0,
            partial: 0,
            failed: 0,
            skipped: 0,
            partial_reasons: BTreeMap::new(),
            skip_reasons: BTreeMap::new(),
            huge: 0,
            digest: 0,
            guards: Vec::new(),
            emulated: 0,
            covered: Covered::default(),
            findings: Vec::new(),
        }
    }

    pub fn cases(&self) -> u64 {
        self.passed + self.partial + self.failed + self.skipped
    }

    /// `guards` is `None` on the emulator.
    pub fn count(&mut self, case: &Case, verdict: &Verdict, guards: Option<Guards>) {
        self.digest = self.digest.wrapping_add(case.digest());
        match verdict {
            Verdict::Fail(_) => self.failed += 1,
            Verdict::Pass(checked) => match &checked.partial {
                None => self.passed += 1,
                Some(why) => {
                    self.partial += 1;
                    *self.partial_reasons.entry(why.clone()).or_default() += 1;
                }
            },
            Verdict::Skip(why) | Verdict::Inconclusive(why) => {
                self.skipped += 1;
                *self.skip_reasons.entry(why.clone()).or_default() += 1;
                return;
            }
        }
        self.huge += u64::from(self.target.largest_buffer(case) > 1 << 31);
        self.guards.extend(guards.filter(|guards| !self.guards.contains(guards)));
    }
}

impl Summary {
    pub fn of(&mut self, target: &Arc<Target>) -> &mut TargetSummary {
        let known = self.targets.iter().position(|summary| Arc::ptr_eq(&summary.target, target));
        self.targets.extend(known.is_none().then(|| TargetSummary::new(target.clone())));
        let index = known.unwrap_or(self.targets.len() - 1);
        &mut self.targets[index]
    }
}
