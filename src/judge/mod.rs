//! One case on one device, in this process: run it, compare it, give the verdict.

mod batch;
mod callable;
mod edges;
mod trial;
mod twins;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::compare::Readback;
use crate::device::{Device, Effort, Guards};
use crate::error::Result;
use crate::manifest::Rule;
use crate::op::{Reference, Role};
use crate::target::Target;
use crate::verdict::{Checked, Failure, Kind, OutputBits, Verdict};
use trial::Trial;

pub use batch::{Batch, Judged, Judgements, can_group, judge_batch};
pub use callable::{budget, judge_callable, judge_callables};
pub use edges::{EDGE_CLASSES, Edge, Traits, promised_edges};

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
    if let Outcome::Verdict(Verdict::Fail(failure)) = &outcome
        && rests_on_poison(target, failure)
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

/// Where no reference rejected the value, one that merely equals the poison looks unwritten, but only once.
fn rests_on_poison(target: &Target, failure: &Failure) -> bool {
    let is_validated = matches!(target.manifest().op.reference, Some(Reference::Validator(_)));
    failure.kind == Kind::Unwritten && (target.python.is_some() || failure.elements.is_empty() && !is_validated)
}

/// The last run's compared outputs, cut to the rows in use. `None` if the case is too large to
/// hold in lists, or if some of it is unknown.
fn read_outputs(device: &mut dyn Readback, target: &Target, case: &Case) -> Result<Option<OutputBits>> {
    if case.tensors.values().map(|tensor| tensor.layout.numel()).sum::<u64>() > MAX_LISTED {
        return Ok(None);
    }
    let (manifest, mut outputs) = (target.manifest(), OutputBits::new());
    for (index, decl) in manifest.op.schema.tensors.iter().enumerate() {
        if decl.role != Role::Output || !manifest.passes(index) || manifest.rules[index] == Rule::Ignore {
            continue;
        }
        let tensor = &case.tensors[&decl.name];
        let count = outputs.iter().find(|(name, _)| Some(name) == decl.rows_used.as_ref());
        let rows = count.and_then(|(_, bits)| bits.first());
        let used =
            rows.map_or(u64::MAX, |rows| tensor.layout.shape[1..].iter().fold(*rows, |all, &n| all.saturating_mul(n)));
        let Some(bits) = device.bits(index, tensor.dtype, used.min(tensor.layout.numel()))? else { return Ok(None) };
        outputs.push((decl.name.clone(), bits));
    }
    Ok(Some(outputs))
}

fn judge_once(device: &mut dyn Device, target: &Arc<Target>, case: &Case, options: Options) -> Result<Outcome> {
    let trial = match Trial::new(target, case, options)? {
        Ok(trial) => trial,
        Err(why) => return Ok(Outcome::Verdict(Verdict::Skip(why))),
    };
    let run = device.run(target, &trial.plan, options.guards, options.effort)?;
    trial.conclude(target, case, run, device, options.effort)
}
