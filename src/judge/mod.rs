//! One case on one device, in this process: run it, compare it, give the verdict.

mod callable;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::compare::{Chunk, Comparison, read_ints};
use crate::device::{Device, Effort, Guards, Run, Shortfall};
use crate::error::Result;
use crate::manifest::Rule;
use crate::op::{Role, Sizes};
use crate::space::Refusal;
use crate::target::{Plan, Target};
use crate::verdict::{Checked, Failure, Kind, OutputBits, Verdict};

pub use callable::{budget, judge_callable};

/// The most elements in a case whose values are held in lists.
const MAX_LISTED: u64 = 1 << 18;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Options {
    pub guards: Guards,
    pub effort: Effort,
    pub max_memory: u64,
    /// The caller has a reference of its own, and wants the outputs of a case that passes.
    pub outputs: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Verdict(Verdict),
    /// It passes unless the caller's reference objects.
    Outputs(Checked, OutputBits),
    /// Whether that is a hang depends on how long the case should take, which the oracle finds out.
    TimedOut(Duration),
}

pub fn judge(device: &mut dyn Device, target: &Arc<Target>, case: &Case, options: Options) -> Result<Outcome> {
    let outcome = judge_once(device, target, case, options)?;
    // With no reference, a value that merely equals the poison looks unwritten, but only once.
    if let Outcome::Verdict(Verdict::Fail(failure)) = &outcome
        && failure.kind == Kind::Unwritten
        && (target.manifest().op.reference.is_none() || target.python.is_some())
    {
        let mut other = case.clone();
        other.placement.poison = case.placement.poison.next();
        let again = judge_once(device, target, &other, options)?;
        if !matches!(&again, Outcome::Verdict(Verdict::Fail(second)) if second.message == failure.message) {
            return Ok(Outcome::Verdict(Verdict::Inconclusive("an output value equals the poison".into())));
        }
    }
    let Outcome::Verdict(Verdict::Pass(checked @ Checked { partial: None, rejected: None, .. })) = outcome else {
        return Ok(outcome);
    };
    if options.outputs {
        return Ok(match read_outputs(device, target, case)? {
            Some(outputs) => Outcome::Outputs(checked, outputs),
            None => Outcome::Verdict(Verdict::Pass(Checked {
                partial: Some("the case is too large for the reference".into()),
                ..checked
            })),
        });
    }
    let has_none = target.manifest().op.reference.is_none();
    let failure = has_none.then(|| twins::Twins { device, target, case, options }.compare()).transpose()?.flatten();
    Ok(Outcome::Verdict(failure.map_or(Verdict::Pass(checked), Verdict::from)))
}

/// The last run's compared outputs, cut to the rows in use. `None` if the case is too large to
/// hold in lists, or if some of it is unknown.
fn read_outputs(device: &mut dyn Device, target: &Target, case: &Case) -> Result<Option<OutputBits>> {
    if case.tensors.values().map(|tensor| tensor.layout.numel()).sum::<u64>() > MAX_LISTED {
        return Ok(None);
    }
    let (manifest, mut outputs, mut known) = (target.manifest(), OutputBits::new(), true);
    for (index, decl) in manifest.op.schema.tensors.iter().enumerate() {
        if decl.role != Role::Output || !manifest.passes(index) || manifest.rules[index] == Rule::Ignore {
            continue;
        }
        let (tensor, mut bits) = (&case.tensors[&decl.name], Vec::new());
        let count = outputs.iter().find(|(name, _)| Some(name) == decl.rows_used.as_ref());
        let rows = count.and_then(|(_, bits)| bits.first());
        let used =
            rows.map_or(u64::MAX, |rows| tensor.layout.shape[1..].iter().fold(*rows, |all, &n| all.saturating_mul(n)));
        let whole = Some(0..used.min(tensor.layout.numel())).filter(|all| !all.is_empty());
        device.stream(index, whole.as_slice(), &mut |chunk: Chunk| {
            bits.extend((0..chunk.range.count()).map(|i| tensor.dtype.load(chunk.bytes, i)));
            known &= !chunk.unknown.contains(&true);
            true
        })?;
        outputs.push((decl.name.clone(), bits));
    }
    Ok(known.then_some(outputs))
}

fn judge_once(device: &mut dyn Device, target: &Arc<Target>, case: &Case, options: Options) -> Result<Outcome> {
    let skip = |why: String| Ok(Outcome::Verdict(Verdict::Skip(why)));
    let sizes = match target.space.admit(case) {
        Ok(sizes) => sizes,
        Err(Refusal::Unpromised(why)) => return skip(format!("outside what the target promises: {why}")),
        Err(refusal) => return Err(refusal.into_error()),
    };
    let plan = target.plan(case, &sizes)?;
    if plan.bytes().min(target.space.schema().bytes(&sizes)) > options.max_memory {
        return skip("it needs more memory than --max-memory allows".into());
    }
    let flaw = target.space.flaw(case, &sizes);
    let shortfall = match device.run(target, &plan, options.guards, options.effort)? {
        Run::Complete => None,
        Run::Incomplete(shortfall) => Some(shortfall),
        Run::TimedOut(after) => return Ok(Outcome::TimedOut(after)),
        Run::Skipped(why) => return skip(why),
        Run::Refused(why) => return Ok(Outcome::Verdict(flaw.map_or(Verdict::Refused(why), both_reject))),
        Run::Failed(failure) => {
            return Ok(Outcome::Verdict(match flaw {
                Some(flaw) if matches!(failure.kind, Kind::Assert | Kind::Crash) => both_reject(flaw),
                Some(flaw) => failure.note(format!("the input is invalid: {flaw}")).into(),
                None => failure.into(),
            }));
        }
    };
    let finished = Finished { target, case, sizes: &sizes, plan: &plan, shortfall };
    finished.verdict(device, flaw, options.effort).map(Outcome::Verdict)
}

fn both_reject(flaw: String) -> Verdict {
    Verdict::Pass(Checked { rejected: Some(flaw), ..Checked::default() })
}

struct Finished<'a> {
    target: &'a Target,
    case: &'a Case,
    sizes: &'a Sizes,
    plan: &'a Plan,
    shortfall: Option<Shortfall>,
}

impl Finished<'_> {
    fn verdict(&self, device: &mut dyn Device, flaw: Option<String>, effort: Effort) -> Result<Verdict> {
        let Self { target, case, sizes, plan, .. } = *self;
        let flag = target.manifest().error_flag;
        let values = flag.map(|flag| read_ints(device, plan, flag, u64::MAX)).transpose()?.flatten();
        let raised = values.is_some_and(|values| values.iter().any(|&value| value != 0));
        let has_output = plan.buffers.iter().any(|buffer| buffer.role == Role::Output && buffer.tensor.bytes() > 0);
        let verdict = match flaw {
            Some(flaw) if raised => both_reject(flaw),
            None if raised => Failure::new(Kind::Assert, "the kernel raised its error flag on a valid input").into(),
            Some(_) if self.shortfall.is_some() || !has_output => Verdict::Pass(Checked::default()),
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
        Ok(match (verdict, self.shortfall) {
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
