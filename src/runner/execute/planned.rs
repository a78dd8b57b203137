//! What comes before a device runs a case, and what comes after.

use super::recording::Downloads;
use super::{Options, Outcome, TOO_LARGE};
use crate::device::{Run, Shortfall};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::Role;
use crate::model::verdict::{Checked, Comparison, Failure, Kind, Verdict};
use crate::reference::{Finished, Readback, Reference, compare_by_tiles};
use crate::target::manifest::Refusal;
use crate::target::{Plan, Target};

/// A case that the target admits, as buffers and launches.
pub(super) struct Planned {
    pub plan: Plan,
    /// What makes the input invalid.
    flaw: Option<String>,
    /// What a launcher read back while it made the plan.
    pub downloads: Downloads,
}

/// What a run and the op's own reference come to.
pub(super) enum Concluded {
    /// There is nothing more to check.
    Over(Outcome),
    /// The outputs are there, for whatever other checks apply.
    Compared(Comparison),
}

impl From<Verdict> for Concluded {
    fn from(verdict: Verdict) -> Self {
        Self::Over(Outcome::Verdict(verdict))
    }
}

impl From<Concluded> for Outcome {
    fn from(concluded: Concluded) -> Self {
        match concluded {
            Concluded::Over(outcome) => outcome,
            Concluded::Compared(comparison) => Self::Verdict(comparison.into()),
        }
    }
}

fn out_of_budget() -> Verdict {
    Verdict::Inconclusive("the emulator's budget ran out".into())
}

fn both_reject(flaw: String) -> Verdict {
    Verdict::Pass(Checked { rejected: Some(flaw), ..Checked::default() })
}

impl Planned {
    /// The inner error is why the case is skipped.
    pub fn new(target: &Target, case: &Case, options: Options) -> Result<std::result::Result<Self, String>> {
        let sizes = match target.manifest.admit(case) {
            Ok(sizes) => sizes,
            Err(Refusal::Unpromised(why)) => return Ok(Err(format!("outside what the target promises: {why}"))),
            Err(refusal) => return Err(refusal.into_error()),
        };
        let plan = target.plan(case, &sizes)?;
        // A learnt workspace is a guess. If it is right, its allocation fails and says so.
        let guessed: u64 = plan.buffers[target.manifest.workspaces.clone()].iter().map(|own| own.tensor.bytes()).sum();
        if (plan.bytes() - guessed).min(target.schema().bytes(&sizes)) > options.max_memory {
            return Ok(Err(TOO_LARGE.into()));
        }
        Ok(Ok(Self { flaw: target.manifest.flaw(case, &sizes), plan, downloads: Vec::new() }))
    }

    pub fn finished<'a>(&'a self, target: &'a Target, case: &'a Case, options: Options) -> Finished<'a> {
        let run = Finished::new(&target.manifest, case, &self.plan, options.effort);
        Finished { precision: run.precision.with(options.assume), ..run }
    }

    pub fn conclude(
        &self,
        run: &Finished,
        ended: Run,
        outputs: &mut dyn Readback,
        reference: &mut dyn Reference,
    ) -> Result<Concluded> {
        let (flagged, shortfall) = match ended {
            Run::Complete => (None, None),
            Run::Incomplete(shortfall) => (None, Some(shortfall)),
            Run::Flagged(failure, shortfall) if self.flaw.is_none() => (Some(failure), shortfall),
            Run::Flagged(failure, _) | Run::Failed(failure) => return Ok(self.failed(failure).into()),
            Run::TimedOut(after) => return Ok(Concluded::Over(Outcome::TimedOut(after))),
            Run::Skipped(why) => return Ok(Verdict::Skip(why).into()),
            Run::Refused(why) => return Ok(self.flaw.clone().map_or(Verdict::Refused(why), both_reject).into()),
        };
        let partial = shortfall.map(|shortfall| match shortfall {
            Shortfall::Unguarded => "some buffers had no guards, since there were too many".to_owned(),
            _ => "the emulator ran a sample of the blocks".to_owned(),
        });
        let flag = run.manifest.error_flag.map(|flag| outputs.read(&self.plan, flag, u64::MAX)).transpose()?;
        let raised = flag.and_then(|flag| flag.ints()).is_some_and(|values| values.iter().any(|&value| value != 0));
        if let Some(flaw) = self.flaw.clone() {
            let has_output =
                self.plan.buffers.iter().any(|buffer| buffer.role == Role::Output && buffer.tensor.bytes() > 0);
            return Ok(Concluded::from(match shortfall {
                _ if raised => Verdict::Pass(Checked { rejected: Some(flaw), partial, ..Checked::default() }),
                Some(Shortfall::Budget) => out_of_budget(),
                None if has_output => {
                    Failure::new(Kind::AcceptedInvalid, format!("the kernel accepted an invalid input: {flaw}")).into()
                }
                _ => Verdict::Pass(Checked { partial, ..Checked::default() }),
            }));
        } else if raised {
            let wrongly = Failure::new(Kind::Assert, "the kernel raised its error flag on a valid input");
            return Ok(Verdict::from(Comparison {
                failures: flagged.into_iter().chain([wrongly]).collect(),
                ..Comparison::default()
            })
            .into());
        }
        let mut comparison = compare_by_tiles(reference, run, outputs)?;
        comparison.failures.splice(0..0, flagged.map(Failure::split).unwrap_or_default());
        if shortfall == Some(Shortfall::Budget) && comparison.checked.elements == 0 && comparison.failures.is_empty() {
            return Ok(out_of_budget().into());
        }
        comparison.checked.partial = partial.or(comparison.checked.partial);
        Ok(Concluded::Compared(comparison))
    }

    /// The verdict on a case whose launcher did not come to its end.
    pub fn ended_early(&self, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Fail(failure) => self.failed(*failure),
            Verdict::Refused(why) => self.flaw.clone().map_or(Verdict::Refused(why), both_reject),
            other => other,
        }
    }

    /// On an invalid input, stopping with an error is right.
    fn failed(&self, failure: Failure) -> Verdict {
        let Some(flaw) = &self.flaw else { return failure.into() };
        let rejects = |failure: &Failure| matches!(failure.kind, Kind::Assert | Kind::Crash | Kind::Exception);
        let others = failure.split().into_iter().filter(|failure| !rejects(failure));
        let noted = others.map(|failure| failure.note(format!("the input is invalid: {flaw}")));
        Failure::join(noted).map_or_else(|| both_reject(flaw.clone()), Verdict::from)
    }
}
