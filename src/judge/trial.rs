//! What comes before a device runs a case, and what comes after.

use super::{Options, Outcome};
use crate::case::Case;
use crate::compare::{Comparison, Readback, read_ints};
use crate::device::{Effort, Run, Shortfall};
use crate::error::Result;
use crate::op::{Role, Sizes};
use crate::space::Refusal;
use crate::target::{Plan, Target};
use crate::verdict::{Checked, Failure, Kind, Verdict};

pub(super) struct Trial {
    sizes: Sizes,
    pub plan: Plan,
    /// What makes the input invalid.
    flaw: Option<String>,
}

fn both_reject(flaw: String) -> Verdict {
    Verdict::Pass(Checked { rejected: Some(flaw), ..Checked::default() })
}

impl Trial {
    /// The inner error is why the case is skipped.
    pub fn new(target: &Target, case: &Case, options: Options) -> Result<std::result::Result<Self, String>> {
        let sizes = match target.space.admit(case) {
            Ok(sizes) => sizes,
            Err(Refusal::Unpromised(why)) => return Ok(Err(format!("outside what the target promises: {why}"))),
            Err(refusal) => return Err(refusal.into_error()),
        };
        let plan = target.plan(case, &sizes)?;
        if plan.bytes().min(target.space.schema().bytes(&sizes)) > options.max_memory {
            return Ok(Err("it needs more memory than --max-memory allows".into()));
        }
        Ok(Ok(Self { flaw: target.space.flaw(case, &sizes), sizes, plan }))
    }

    pub fn conclude(
        &self,
        target: &Target,
        case: &Case,
        run: Run,
        outputs: &mut dyn Readback,
        effort: Effort,
    ) -> Result<Outcome> {
        Ok(Outcome::Verdict(match (run, self.flaw.clone()) {
            (Run::Complete, _) => self.verdict(target, case, None, outputs, effort)?,
            (Run::Incomplete(shortfall), _) => self.verdict(target, case, Some(shortfall), outputs, effort)?,
            (Run::TimedOut(after), _) => return Ok(Outcome::TimedOut(after)),
            (Run::Skipped(why), _) => Verdict::Skip(why),
            (Run::Refused(why), flaw) => flaw.map_or(Verdict::Refused(why), both_reject),
            (Run::Failed(failure), Some(flaw)) if matches!(failure.kind, Kind::Assert | Kind::Crash) => {
                both_reject(flaw)
            }
            (Run::Failed(failure), Some(flaw)) => failure.note(format!("the input is invalid: {flaw}")).into(),
            (Run::Failed(failure), None) => failure.into(),
        }))
    }

    fn verdict(
        &self,
        target: &Target,
        case: &Case,
        shortfall: Option<Shortfall>,
        device: &mut dyn Readback,
        effort: Effort,
    ) -> Result<Verdict> {
        let Self { sizes, plan, flaw } = self;
        let flag = target.manifest().error_flag;
        let values = flag.map(|flag| read_ints(device, plan, flag, u64::MAX)).transpose()?.flatten();
        let raised = values.is_some_and(|values| values.iter().any(|&value| value != 0));
        let has_output = plan.buffers.iter().any(|buffer| buffer.role == Role::Output && buffer.tensor.bytes() > 0);
        let verdict = match flaw.clone() {
            Some(flaw) if raised => both_reject(flaw),
            None if raised => Failure::new(Kind::Assert, "the kernel raised its error flag on a valid input").into(),
            Some(_) if shortfall.is_some() || !has_output => Verdict::Pass(Checked::default()),
            Some(flaw) => {
                Failure::new(Kind::AcceptedInvalid, format!("the kernel accepted an invalid input: {flaw}")).into()
            }
            None => {
                // A Python target's outputs come through a socket.
                let quick = if target.is_python() { 1 << 21 } else { 1 << 24 };
                let each_thread: u64 = if effort == Effort::Quick { quick } else { 1 << 35 };
                let budget = each_thread * rayon::current_num_threads() as u64;
                Comparison { space: &target.space, case, sizes, plan, budget, python: target.python.as_ref() }
                    .run(device)?
            }
        };
        Ok(match (verdict, shortfall) {
            (Verdict::Pass(checked), Some(Shortfall::Budget))
                if checked.elements == 0 && checked.rejected.is_none() =>
            {
                Verdict::Inconclusive("the emulator's budget ran out".into())
            }
            (Verdict::Pass(checked), Some(_)) => {
                Verdict::Pass(Checked { partial: Some("the emulator ran a sample of the blocks".into()), ..checked })
            }
            (verdict, _) => verdict,
        })
    }
}
