//! The verdict on a case of a Python target: all that a kernel gets, then the outputs that PyTorch
//! on the CPU judges, then a search for poison in whatever no reference has seen.

use std::sync::Arc;

use super::{Batch, Judged, Judgements, Options, Outcome, judge, judge_batch};
use crate::case::Case;
use crate::device::{Device, Effort, Run};
use crate::error::{Result, grouped};
use crate::op::Sizes;
use crate::space::{Budget, Cropper, Refusal};
use crate::target::Target;
use crate::tensor::{DType, Poison, unravel};
use crate::torch::{Compared, Runner, Suspect};
use crate::verdict::{Checked, Failure, Kind, Verdict, WrongElement};

/// What the CPU may spend on one part of a case.
pub fn budget(effort: Effort) -> Budget {
    match effort {
        Effort::Quick => Budget { elements: 1 << 20, work: 1 << 27 },
        Effort::Thorough => Budget { elements: 1 << 24, work: 1 << 32 },
    }
}

pub fn judge_callable(runner: &mut Runner, target: &Arc<Target>, case: &Case, options: Options) -> Result<Outcome> {
    let outcome = judge(runner, target, case, options)?;
    let Outcome::Verdict(Verdict::Pass(mut checked @ Checked { rejected: None, .. })) = outcome else {
        return Ok(outcome);
    };
    let sizes = &target.space.admit(case).map_err(Refusal::into_error)?;
    let mut passed = Passed { runner, target, case, sizes, options };
    let mut failure = passed.against_cpu(&mut checked)?;
    if failure.is_none() && checked.elements < checked.total {
        failure = passed.poison_in_outputs()?;
    }
    Ok(Outcome::Verdict(failure.map_or(Verdict::Pass(checked), Verdict::from)))
}

/// A callable may return one buffer from every call, or finish on a stream of its own, so a group can
/// make a sound case look wrong. What fails there, or is not all compared, must run alone.
pub fn judge_callables(
    runner: &mut Runner,
    target: &Arc<Target>,
    batch: &Batch,
    options: Options,
) -> Result<Judgements> {
    let mut judgements = judge_batch(runner, target, batch, options)?;
    let is_settled = |judged: &Judged| match &judged.verdict {
        Verdict::Pass(checked) => checked.elements == checked.total,
        other => matches!(other, Verdict::Refused(_)),
    };
    judgements.cases.iter_mut().for_each(|case| *case = case.take().filter(is_settled));
    Ok(judgements)
}

/// A case that has just run, and passed so far.
struct Passed<'a, 'b> {
    runner: &'a mut Runner<'b>,
    target: &'a Arc<Target>,
    case: &'a Case,
    sizes: &'a Sizes,
    options: Options,
}

impl Passed<'_, '_> {
    fn against_cpu(&mut self, checked: &mut Checked) -> Result<Option<Failure>> {
        let (space, effort) = (&self.target.space, self.options.effort);
        let on_cpu = space.manifest.callable.iter().flat_map(|callable| &callable.on_cpu);
        let outputs: Vec<usize> = on_cpu.map(|(output, _)| *output).collect();
        let total: u64 = outputs.iter().map(|&output| self.sizes.numel(&space.schema().tensors[output])).sum();
        if total == 0 {
            return Ok(None);
        }
        let parts = Cropper::new(space, self.case, self.sizes, outputs, budget(effort)).sample();
        let unanswered =
            |how| Compared { partial: Some(format!("the reference on the CPU {how}")), ..Compared::default() };
        let mut compared = self.runner.compare(&parts, self.case, effort).unwrap_or_else(unanswered);
        if let Some(failure) = self.describe(&compared) {
            return Ok(Some(failure));
        }
        if compared.doubtful {
            if let Some(failure) = self.in_f32()? {
                return Ok(Some(failure));
            }
            compared.partial = Some("a 16-bit result is far off, by no more than sums in that type can be".into());
        }
        // Parts may overlap.
        let elements = if parts.len() > 1 { compared.elements.min(total - 1) } else { compared.elements };
        let sampled = (elements < total).then(|| "only part of the output was compared".into());
        checked.partial = compared.partial.or(sampled).or(checked.partial.take());
        // What ran last was another case, whose outputs say nothing of this one.
        checked.elements += if compared.doubtful { total } else { elements };
        checked.total += total;
        Ok(None)
    }

    /// Rounding in 16 bits cannot be the cause if the same case is wrong in 32.
    fn in_f32(&mut self) -> Result<Option<Failure>> {
        if self.case.dtype.size() >= 4 {
            return Ok(None);
        }
        let wide = self.target.space.retyped(self.case, DType::F32);
        Ok(match judge_callable(self.runner, self.target, &wide, self.options)? {
            Outcome::Verdict(Verdict::Fail(failure)) if matches!(failure.kind, Kind::Mismatch | Kind::Unwritten) => {
                Some(
                    failure.note(format!(
                        "these values are from the same case in f32; {} is far off too",
                        self.case.dtype
                    )),
                )
            }
            _ => None,
        })
    }

    fn is_poison(&self, dtype: DType, bits: u64, poison: Poison) -> bool {
        dtype.size() > 1 && bits == dtype.truncate(Poison::word(poison.pattern(true, 1), dtype))
    }

    fn describe(&self, compared: &Compared) -> Option<Failure> {
        let wrong = compared.wrong.as_ref()?;
        let name = &self.target.space.schema().tensors[wrong.output].name;
        let tensor = &self.case.tensors[name];
        let unwritten = |bits| self.is_poison(tensor.dtype, bits, self.case.placement.poison);
        let line = |(index, bits, expected, tolerance): &(Vec<u64>, u64, String, f64)| {
            let within = if *tolerance > 0.0 { format!(" within {tolerance:.1e}") } else { String::new() };
            let value = format!("is {}, expected {expected}{within}", tensor.dtype.show(*bits));
            format!("`{name}`{index:?} {}", if unwritten(*bits) { "was never written" } else { &value })
        };
        let (first, others) = wrong.examples.split_first()?;
        let kind = if unwritten(first.1) { Kind::Unwritten } else { Kind::Mismatch };
        let mut failure = Failure::new(kind, line(first)).of(name);
        failure.notes.extend(others.iter().map(line));
        let element = |(index, _, expected, tolerance): &(Vec<u64>, u64, String, f64)| WrongElement {
            output: name.clone(),
            flat: index.iter().zip(&tensor.layout.shape).fold(0, |flat, (i, n)| flat * n + i),
            expected: expected.clone(),
            tolerance: *tolerance,
        };
        failure.elements = wrong.examples.iter().map(element).collect();
        Some(failure.note(format!(
            "{} wrong among the {} elements compared",
            grouped(wrong.count),
            grouped(wrong.compared)
        )))
    }

    /// An element that changes with the poison was never written, or comes from a stray read.
    fn poison_in_outputs(&mut self) -> Result<Option<Failure>> {
        let Some(first) = self.runner.suspect() else { return Ok(None) };
        let mut other = self.case.clone();
        other.placement.poison = other.placement.poison.next();
        let plan = self.target.plan(&other, self.sizes)?;
        let run = self.runner.run(self.target, &plan, self.options.guards, self.options.effort)?;
        let same_place = |second: &Suspect| (second.output, second.flat) == (first.output, first.flat);
        let second = matches!(run, Run::Complete).then(|| self.runner.suspect()).flatten().filter(same_place);
        let Some(second) = second else { return Ok(None) };

        let buffer = &plan.buffers[first.output];
        let (name, dtype, shape) = (&buffer.name, buffer.tensor.dtype, &buffer.tensor.layout.shape);
        let element = format!("`{name}`{:?}", &unravel(first.flat, shape)[..shape.len()]);
        let (one, two) = (dtype.decode(first.bits), dtype.decode(second.bits));
        let failure = if self.is_poison(dtype, first.bits, self.case.placement.poison)
            && self.is_poison(dtype, second.bits, other.placement.poison)
        {
            Failure::new(Kind::Unwritten, format!("{element} was never written"))
        } else if dtype.is_float() && dtype != DType::F16 && (one.is_nan() != two.is_nan() || one * two < 0.0) {
            let (one, two) = (dtype.show(first.bits), dtype.show(second.bits));
            Failure::new(Kind::OutOfBounds, format!("{element} comes from a stray or an uninitialised read"))
                .note(format!("it is {one}, and {two} with other poison around the buffers"))
        } else {
            return Ok(None);
        };
        Ok(Some(failure.of(name)))
    }
}
