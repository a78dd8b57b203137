//! Poison in an output. A correct value can equal the poison, so each check here runs again with another.

use super::{Executor, Options};
use crate::device::{Device, Run, Suspect};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::ReferenceKind;
use crate::model::tensor::DType;
use crate::model::verdict::{Comparison, Failure, Kind, Verdict};
use crate::reference::{Finished, element_name, never_written};
use crate::target::{Plan, Target};

const NOT_SEARCHED: &str = ", and the rest could not be searched for poison";

/// Whether an element looks unwritten only because it equals the poison, with no reference to reject its value.
pub(super) fn may_be_chance(target: &Target, failure: &Failure) -> bool {
    let kind = target.manifest.op.reference;
    let is_rejected = !failure.elements.is_empty() || matches!(kind, Some(ReferenceKind::Validator(_)));
    failure.kind == Kind::Unwritten && (!is_rejected || matches!(kind, Some(ReferenceKind::Numpy | ReferenceKind::Cpp)))
}

fn with_other_poison(case: &Case) -> Case {
    let mut other = case.clone();
    other.placement.poison = case.placement.poison.next();
    other
}

impl Executor {
    /// Drops each `unwritten` that may be chance, unless other poison shows it too.
    pub(super) fn confirm_unwritten(
        &mut self,
        device: &mut dyn Device,
        case: &Case,
        mut first: Comparison,
        options: Options,
    ) -> Result<Verdict> {
        if first.failures.iter().any(|failure| may_be_chance(&self.target, failure)) {
            let second = self.run_variation(device, &with_other_poison(case), options)?;
            let again = second.map_or(Vec::new(), |(comparison, _)| comparison.failures);
            let repeats = |failure: &Failure| again.iter().any(|other| other.message == failure.message);
            first.failures.retain(|failure| !may_be_chance(&self.target, failure) || repeats(failure));
        }
        Ok(if first.failures.is_empty() {
            Verdict::Inconclusive("an output value equals the poison".into())
        } else {
            first.into()
        })
    }

    /// Searches what no reference has seen. An element that changes with the poison was never written, or
    /// comes from a stray read.
    pub(super) fn search_for_poison(
        &self,
        device: &mut dyn Device,
        run: &Finished,
        options: Options,
        comparison: &mut Comparison,
    ) -> Result<()> {
        match device.find_poison() {
            Ok(None) => {}
            Ok(Some(first)) => comparison.failures.extend(self.follows_poison(device, run, options, first)?),
            Err(_) => comparison.checked.partial.iter_mut().for_each(|why| *why += NOT_SEARCHED),
        }
        Ok(())
    }

    fn follows_poison(
        &self,
        device: &mut dyn Device,
        run: &Finished,
        options: Options,
        first: Suspect,
    ) -> Result<Option<Failure>> {
        let other = self.target.plan(&with_other_poison(run.case), &run.plan.sizes)?;
        let ended = device.run(&self.target, &other, options.guards, options.effort)?;
        let same_place = |second: &Suspect| (second.output, second.flat) == (first.output, first.flat);
        let second = matches!(ended, Run::Complete | Run::Incomplete(_) | Run::Flagged(..))
            .then(|| device.find_poison().ok().flatten())
            .flatten()
            .filter(same_place);
        let Some(second) = second else { return Ok(None) };

        let buffer = &run.plan.buffers[first.output];
        let dtype = buffer.tensor.dtype;
        let is_poison = |bits, plan: &Plan| bits == dtype.truncate(plan.buffers[first.output].poison);
        let (one, two) = (dtype.decode(first.bits), dtype.decode(second.bits));
        Ok(if is_poison(first.bits, run.plan) && is_poison(second.bits, &other) {
            Some(never_written(buffer, first.flat))
        } else if dtype.is_float() && dtype != DType::F16 && (one.is_nan() != two.is_nan() || one * two < 0.0) {
            let message = format!("{} comes from a stray or an uninitialised read", element_name(buffer, first.flat));
            let (one, two) = (dtype.show(first.bits), dtype.show(second.bits));
            let failure = Failure::new(Kind::OutOfBounds, message).of(&buffer.name);
            Some(failure.note(format!("it is {one}, and {two} with other poison around the buffers")))
        } else {
            None
        })
    }
}
