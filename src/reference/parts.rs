//! Comparing parts of a case that is too large for a reference which computes whole outputs.

use std::collections::HashMap;
use std::ops::Range;

use super::black_box::{Arithmetic, Array, BlackBox, Evaluated, NoAnswer, Seen, reason};
use super::crop::lengths;
use super::readback::{Elements, runs_of};
use super::{Cropper, Finished, Part, Readback, Totals};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::op::{Role, Sizes, TensorDecl};
use crate::model::verdict::{Comparison, Effort};
use crate::search::given::case_at;
use crate::search::space::{Space, Walk};
use crate::target::manifest::{Cut, Rule};

/// A dim is tried at up to this length, so that a reference which counts in blocks of positions shows that.
const LONG: i64 = (1 << 16) + 4099;
/// The lengths of the slices that are tried, each at two places, and how many of those must be valid cases.
const SLICES: [u64; 12] = [1, 1, 1, 1, 2, 3, 4, 8, 16, 32, 64, 128];
const LEAST_SLICES: usize = 4;
/// How many of the stretches that the emulator has computed get a part.
const KNOWN_PARTS: usize = 4;

/// A reference that can be asked about other sizes than the case's.
pub(super) trait Resizable {
    fn at<'a>(&'a mut self, run: &'a Finished, sizes: Sizes) -> Box<dyn BlackBox + 'a>;
    fn is_running(&self) -> bool;
}

impl Finished<'_> {
    /// Some of a case's inputs, cut to a part.
    pub(super) fn inputs_in(&self, case: &Case, part: &Part, is_wanted: impl Fn(&TensorDecl) -> bool) -> Vec<Array> {
        let all = self.manifest.schema().operands().zip(&part.slices);
        let inputs = all.filter(|(decl, _)| decl.role == Role::Input && is_wanted(decl));
        inputs.map(|(decl, block)| Array::of_block(&decl.name, &case.tensors[&decl.name], block)).collect()
    }

    /// What the target wrote where the part stands for the whole, in one output.
    pub(super) fn seen_in(
        &self,
        part: &Part,
        (buffer, kept): &(usize, Vec<Range<u64>>),
        rule: Rule,
        device: &mut dyn Readback,
    ) -> Result<Seen> {
        let tensor = &self.plan.buffers[*buffer].tensor;
        let in_whole = |(slice, kept): (&Range<u64>, &Range<u64>)| slice.start + kept.start..slice.start + kept.end;
        let block: Vec<_> = part.slices[*buffer].iter().zip(kept).map(in_whole).collect();
        let (runs, dtype) = (runs_of(&block, &tensor.layout.shape), tensor.dtype);
        let elements = match device.read_block(*buffer, &block)? {
            Some(bytes) => Elements { dtype, unknown: vec![false; bytes.len() / dtype.size() as usize], bytes },
            None => device.read_runs(*buffer, dtype, &runs)?,
        };
        let terms = part.slices.iter().map(|block| lengths(block).iter().product()).max().unwrap_or(0);
        Ok(Seen { buffer: *buffer, rule, runs, elements, terms })
    }
}

/// Gives only some of a reference's outputs, by their positions among the compared ones.
struct Only<'a>(Box<dyn BlackBox + 'a>, Vec<usize>);

impl BlackBox for Only<'_> {
    fn evaluate(&mut self, inputs: &[Array], arithmetic: Arithmetic) -> std::result::Result<Evaluated, NoAnswer> {
        let mut all = self.0.evaluate(inputs, arithmetic)?;
        Ok(Evaluated { outputs: self.1.iter().map(|&at| std::mem::take(&mut all.outputs[at])).collect(), ..all })
    }

    fn is_peer(&self) -> bool {
        self.0.is_peer()
    }
}

fn in_part<'a>(reference: &'a mut dyn Resizable, run: &'a Finished, part: &Part) -> Only<'a> {
    let position = |(output, _): &(usize, _)| run.outputs().position(|(own, ..)| own == *output);
    Only(reference.at(run, part.sizes.clone()), part.kept.iter().filter_map(position).collect())
}

/// The dims along which a reference treats each position alone, found by running it on a case and on its slices.
pub struct Separable {
    space: Space,
    /// By the values of the parameters, which may choose an axis.
    known: HashMap<Vec<i64>, Vec<usize>>,
}

impl Separable {
    pub fn new(space: Space) -> Self {
        Self { space, known: HashMap::new() }
    }

    /// Adds to what was found without the reference.
    pub(super) fn compare(
        &mut self,
        reference: &mut dyn Resizable,
        run: &Finished,
        device: &mut dyn Readback,
        comparison: &mut Comparison,
    ) -> Result<()> {
        if !comparison.failures.is_empty() || run.outputs().any(|(_, decl, _)| decl.rows_used.is_some()) {
            return Ok(());
        }
        let cut = |&var: &usize| Cut { var, step: None, reach: None };
        let cuts: Vec<Cut> = self.dims(reference, run).iter().map(cut).collect();
        let outputs: Vec<usize> = run.outputs().map(|(index, ..)| index).collect();
        let cropper =
            Cropper::new(run.manifest, run.case, &run.plan.sizes, outputs.clone(), Effort::Quick).along(&cuts);
        let mut parts = if cuts.is_empty() { return Ok(()) } else { cropper.sample() };
        run.extent.lead().into_iter().for_each(|lead| cropper.cover(&mut parts, lead));
        for output in outputs {
            let known = device.known(output).unwrap_or_default();
            for stretch in known.iter().step_by(known.len().div_ceil(KNOWN_PARTS).max(1)) {
                cropper.cover(&mut parts, (output, stretch.end - 1));
            }
        }
        let mut totals = Totals::default();
        for part in parts {
            let seen = part.kept.iter().map(|kept| run.seen_in(&part, kept, run.manifest.rules[kept.0], device));
            let mut seen: Vec<Seen> = seen.collect::<Result<_>>()?;
            if seen.iter().all(|output| !output.elements.unknown.contains(&false)) {
                continue;
            }
            // The op's own count holds for a part too, where it has one.
            for output in seen.iter_mut().filter(|output| run.manifest.schema().tensors[output.buffer].terms.is_some())
            {
                output.terms = run.terms(output.buffer)?;
            }
            let inputs = run.inputs_in(run.case, &part, |_| true);
            if let Err(no_answer) = run.compare_with(&mut in_part(reference, run, &part), &inputs, seen, &mut totals) {
                reason(no_answer)?;
                break;
            }
        }
        if totals.checked > 0 {
            comparison.checked.elements = totals.checked.min(comparison.checked.total - 1);
            comparison.checked.partial = Some("the reference computed only parts of a case this large".into());
            comparison.failures = Comparison::from(totals).failures;
        }
        Ok(())
    }

    fn dims(&mut self, reference: &mut dyn Resizable, run: &Finished) -> &[usize] {
        let (space, params) = (&self.space, run.case.params.values().copied().collect());
        self.known.entry(params).or_insert_with(|| {
            let candidates = (0..run.case.dims.len()).filter(|&dim| space.schema().is_plain_axis(dim));
            let mut answers = candidates.map(|dim| (dim, slices_agree(space, reference, run, dim)));
            // A reference that is lost has yet to be started again, and may be lost again by the same question.
            let alive = answers.by_ref().take_while(|(_, answer)| !matches!(answer, Err(NoAnswer::Lost(_))));
            let dims = alive.filter(|(_, answer)| matches!(answer, Ok(true))).map(|(dim, _)| dim).collect::<Vec<_>>();
            if reference.is_running() { dims } else { Vec::new() }
        })
    }
}

/// Whether the reference gives for short slices of a long case just what it gives there for the whole.
fn slices_agree(
    space: &Space,
    reference: &mut dyn Resizable,
    run: &Finished,
    dim: usize,
) -> std::result::Result<bool, NoAnswer> {
    let mut walk = Walk::new(space, run.case.dtype, 8 << 20, 1 << 24);
    let (wanted, dims) = (run.manifest.vars_of(run.case), run.case.dims.len());
    (0..dims).for_each(|other| walk.move_to(other, 3.max(walk.vars[other])));
    (dims..wanted.len()).for_each(|param| walk.move_to(param, wanted[param]));
    walk.move_to(dim, LONG);
    let Some(case) = walk
        .finish()
        .ok()
        .filter(|vars| vars[dims..] == wanted[dims..])
        .and_then(|vars| case_at(space, &vars, run.case.dtype, 1).ok())
    else {
        return Ok(false);
    };
    let (Ok(sizes), length) = (run.manifest.admit(&case), case.dims[dim] as u64) else { return Ok(false) };
    let outputs: Vec<usize> = run.outputs().map(|(index, ..)| index).collect();
    let cropper = Cropper::new(run.manifest, &case, &sizes, outputs.clone(), Effort::Quick);
    let places = (1..).zip(SLICES).flat_map(|(number, len)| [(6 * number, len), (6 * number + 1, len)]);
    let starts = places.filter_map(|(from_end, len)| Some((length.checked_sub(from_end + len)?, len)));
    let slices: Vec<Part> = starts.filter_map(|(start, len)| cropper.slice(dim, start..start + len)).collect();
    let Some(whole) =
        cropper.slice(dim, 0..length).filter(|_| slices.len() >= LEAST_SLICES && !slices[0].kept.is_empty())
    else {
        return Ok(false);
    };
    let mut evaluate = |part: &Part| {
        in_part(reference, run, part)
            .evaluate(&run.inputs_in(&case, part, |_| true), Arithmetic::F64)
            .map(|all| all.outputs)
    };
    let all = evaluate(&whole)?;
    for part in &slices {
        for ((output, _), own) in part.kept.iter().zip(evaluate(part)?) {
            let (tensor, position) =
                (&case.tensors[&space.schema().tensors[*output].name], outputs.partition_point(|at| at < output));
            let there = runs_of(&part.slices[*output], &tensor.layout.shape).into_iter().flatten();
            // A vectorised loop and its tail may round differently. NaN agrees with nothing, since it would hide a difference.
            let agrees = |(flat, own): (u64, u64)| match (all[position].get(flat as usize), tensor.dtype.is_float()) {
                (Some(&theirs), true) => {
                    let [own, theirs] = [own, theirs].map(f64::from_bits);
                    (own - theirs).abs() <= theirs.abs() / f64::from(1 << 20)
                }
                (theirs, _) => theirs == Some(&own),
            };
            if !there.zip(own).all(agrees) {
                return Ok(false);
            }
        }
    }
    // Slices of an output that is the same everywhere would agree whatever the reference does.
    Ok(slices[0].kept.iter().all(|(output, _)| {
        let values = &all[outputs.partition_point(|at| at < output)];
        values.iter().any(|value| *value != values[0])
    }))
}
