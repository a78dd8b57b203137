//! A Python target's `cpu` function as its reference. It runs in the target's own process, on parts of the
//! case if the whole is too large. `torch_reference.py` is the other side.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::black_box::{Arithmetic, Array, BlackBox, Evaluated, NoAnswer, reason};
use super::crop::lengths;
use super::python::{self, Answer, without_numbers};
use super::{Cropper, Finished, Part, Readback, Reference, Totals, any_shape};
use crate::model::error::Result;
use crate::model::op::Named;
use crate::model::process::Process;
use crate::model::verdict::{Comparison, Effort};
use crate::target::manifest::{Callable, Rule};

/// How the reason starts when the reference raises what code raises to turn an input down.
pub const TURNED_DOWN: &str = "the reference on the CPU turned the case down";

#[derive(Serialize)]
#[serde(tag = "do", rename = "evaluate")]
struct Request<'a> {
    sizes: Vec<Named<'a>>,
    firsts: &'a [u64],
    arithmetic: Arithmetic,
    inputs: &'a [Array],
    outputs: &'a [Output<'a>],
}

#[derive(Serialize)]
struct Output<'a> {
    index: usize,
    is_float: bool,
    /// The shape that it has in the part unless it may have any, and the block of that which is wanted.
    shape: Option<Vec<u64>>,
    kept: &'a [Range<u64>],
}

pub struct TorchReference;

/// The reference, on one part of a case.
struct Call<'a> {
    process: &'a mut dyn Process,
    run: &'a Finished<'a>,
    callable: &'a Callable,
    part: &'a Part,
    outputs: Vec<Output<'a>>,
}

impl Reference for TorchReference {
    fn knows_values(&self, run: &Finished) -> bool {
        run.manifest.callable.as_ref().is_some_and(|callable| !callable.on_cpu.is_empty())
    }

    fn compare(&mut self, run: &Finished, outputs: &mut dyn Readback) -> Result<Comparison> {
        let Some(callable) = &run.manifest.callable else { return Ok(Comparison::default()) };
        // An exception or a wrong shape leaves some outputs missing.
        let there = callable.on_cpu.iter().map(|(output, _)| *output).filter(|&output| outputs.known(output).is_none());
        let (there, unjudged): (Vec<usize>, Vec<usize>) =
            there.partition(|&output| callable.judges(output, run.case.dtype));
        let as_run = any_shape::plan_as_run(run, &there, outputs)?;
        let (run, mut totals) = (&Finished { plan: as_run.as_ref().unwrap_or(run.plan), ..*run }, Totals::default());
        totals.total = callable.on_cpu.iter().map(|(output, _)| run.plan.buffers[*output].tensor.layout.numel()).sum();
        if totals.total == 0 && as_run.is_none() || there.is_empty() {
            return Ok(totals.into());
        }
        let cropper = Cropper::new(run.manifest, run.case, &run.plan.sizes, there, run.effort);
        let (mut parts, mut unanswered) = (cropper.sample(), None);
        run.extent.lead().into_iter().for_each(|lead| cropper.cover(&mut parts, lead));
        parts.retain(|_| as_run.is_none() || totals.total <= any_shape::MAX_ELEMENTS);
        parts.iter_mut().for_each(|part| any_shape::widen(part, run));
        for part in &parts {
            if let Err(no_answer) = compare_part(run, callable, part, outputs, &mut totals)? {
                let is_lost = matches!(no_answer, NoAnswer::Lost(_));
                unanswered = Some(reason(no_answer)?);
                if is_lost {
                    break;
                }
            }
        }
        // Parts may overlap.
        totals.checked = totals.checked.min(totals.total - u64::from(parts.len() > 1));
        let mut comparison = Comparison::from(totals);
        let too_large = parts.is_empty().then(|| "the case has no part small enough for the reference".into());
        let by_type = (!unjudged.is_empty()).then(|| "gradients are not compared in this type".into());
        comparison.checked.partial = unanswered.or(too_large).or(by_type).or(comparison.checked.partial);
        Ok(comparison)
    }
}

fn lost(how: impl std::fmt::Display) -> NoAnswer {
    let how = how.to_string();
    NoAnswer::Lost(NoAnswer::Declined(format!("the reference on the CPU {}", how.lines().next().unwrap_or(""))).into())
}

fn compare_part(
    run: &Finished,
    callable: &Callable,
    part: &Part,
    device: &mut dyn Readback,
    totals: &mut Totals,
) -> Result<std::result::Result<(), NoAnswer>> {
    let (mut seen, mut outputs) = (Vec::new(), Vec::new());
    for one @ (index, kept) in part.kept.iter().filter(|(index, _)| !totals.has_failed(&run.plan.buffers[*index])) {
        let rule = callable.on_cpu.iter().find(|(own, _)| own == index).map_or(Rule::Bound, |(_, rule)| *rule);
        seen.push(run.seen_in(part, one, rule, device)?);
        let shape = (!run.manifest.schema().tensors[*index].any_shape).then(|| lengths(&part.slices[*index]));
        let kept = if shape.is_some() { &kept[..] } else { &[] };
        outputs.push(Output { index: *index, is_float: run.plan.buffers[*index].tensor.dtype.is_float(), shape, kept });
    }
    if seen.is_empty() {
        return Ok(Ok(()));
    }
    let inputs = run.inputs_in(run.case, part, |decl| !decl.left_out);
    let Some(process) = device.process() else { return Ok(Err(lost("is gone"))) };
    let call = &mut Call { process, run, callable, part, outputs };
    let agree = any_shape::shapes_agree(run, call, &inputs, &seen, totals);
    Ok(agree.and_then(|agree| if agree { run.compare_with(call, &inputs, seen, totals) } else { Ok(()) }))
}

impl BlackBox for Call<'_> {
    fn evaluate(&mut self, inputs: &[Array], arithmetic: Arithmetic) -> std::result::Result<Evaluated, NoAnswer> {
        let (run, sizes) = (self.run, self.run.manifest.schema().named_sizes(&self.part.sizes));
        let request = Request { sizes, firsts: &self.part.firsts, arithmetic, inputs, outputs: &self.outputs };
        let patience = Duration::from_secs(if run.effort == Effort::Quick { 10 } else { 120 });
        match python::evaluate(self.process, &request, inputs, patience).map_err(lost)? {
            Answer::Values(evaluated) => Ok(evaluated),
            Answer::Declined(why) => Err(NoAnswer::Declined(format!("{TURNED_DOWN}: {}", without_numbers(&why)))),
            Answer::Error(error) => {
                let span = self.callable.cpu.as_ref().map_or(0..0, |code| code.span());
                let context = format!("the reference on the CPU failed on {}", run.case);
                Err(NoAnswer::Broken(error.locate(context, &run.manifest.source, span)))
            }
        }
    }

    fn is_peer(&self) -> bool {
        true
    }
}
