//! Checking every element of a large case whose inputs repeat, for any kind of reference.
//!
//! The device finds the least and the greatest value that each position of the tile has in any repeat. If the
//! reference accepts both as the output of the tile alone, it accepts all that lie between them. If it does not,
//! that is only a lead, since the op may not be separable: the reference is then asked about the real case there.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Chunk, Extent, Extremes, Finished, Fold, Readback, Reference};
use crate::model::error::Result;
use crate::model::process::Process;
use crate::model::tensor::unravel;
use crate::model::verdict::{Checked, Comparison, Effort, WrongElement};
use crate::target::Plan;
use crate::target::manifest::Tiling;

/// The least and the greatest, as positions in [`Extremes`].
const SIDES: [usize; 2] = [0, 1];

/// What [`Reference::compare`] gives, for all of the case if it has tiles.
pub fn compare_by_tiles(
    reference: &mut dyn Reference,
    run: &Finished,
    device: &mut dyn Readback,
) -> Result<Comparison> {
    let Some(tiling) = reference.knows_values(run).then(|| run.manifest.tiling(run.case)).flatten() else {
        return reference.compare(run, device);
    };
    let mut folded = Folded { device, run, tiling: &tiling, side: 0, outputs: BTreeMap::new() };
    let tile = match folded.compare(reference)? {
        Outcome::Right(tile) => tile,
        Outcome::Lead(lead) => return reference.compare(&Finished { extent: Extent::With(lead), ..*run }, device),
        Outcome::Unchecked => return reference.compare(run, device),
    };
    let (elements, is_whole) =
        (folded.count(|output| run.plan.buffers[output].tensor.layout.numel()), tile.has_every_element());
    // A few places of the real case show whether the op is separable at all.
    let spot_check = Finished { extent: Extent::Spots, effort: Effort::Quick, ..*run };
    let mut comparison = reference.compare(if is_whole { &spot_check } else { run }, device)?;
    if is_whole && (!comparison.failures.is_empty() || comparison.checked.elements == 0) {
        return reference.compare(run, device);
    }
    let checked = &mut comparison.checked;
    if is_whole {
        (checked.elements, checked.partial) = (elements, tile.partial);
    } else if checked.elements > 0 {
        checked.elements = checked.elements.max(elements);
    }
    Ok(comparison)
}

enum Outcome {
    /// Every output that has the dim is right throughout. This is what was checked of the tile.
    Right(Checked),
    /// An output, and the row-major position of an element of it that the tile's answer does not fit.
    Lead((usize, u64)),
    Unchecked,
}

/// One side of the extremes, as the outputs of the tile's case. An output that lacks the dim is unknown.
struct Folded<'a, 'd> {
    device: &'d mut dyn Readback,
    run: &'a Finished<'a>,
    tiling: &'a Tiling,
    side: usize,
    /// Those that the reference has asked for.
    outputs: BTreeMap<usize, Option<Extremes>>,
}

impl<'a> Folded<'a, '_> {
    fn compare(&mut self, reference: &mut dyn Reference) -> Result<Outcome> {
        let (whole, Tiling { case, sizes, work, .. }) = (self.run.plan, self.tiling);
        let mut plan = Plan { buffers: whole.buffers.clone(), work: *work, sizes: sizes.clone(), ..Plan::default() };
        for buffer in &mut plan.buffers {
            case.tensors.get(&buffer.name).inspect(|own| buffer.tensor.layout.clone_from(&own.layout));
        }
        let mut of_tile = Checked::default();
        for side in SIDES {
            self.side = side;
            let Comparison { checked, failures } =
                reference.compare(&Finished { case, plan: &plan, ..*self.run }, self)?;
            if let Some(failure) = failures.first() {
                let lead = failure.elements.first().map(|wrong| self.locate(wrong, &plan)).transpose()?;
                return Ok(lead.flatten().map_or(Outcome::Unchecked, Outcome::Lead));
            }
            let due = self.count(|output| plan.buffers[output].tensor.layout.numel());
            if checked.elements != due || due == 0 {
                return Ok(Outcome::Unchecked);
            }
            of_tile = checked;
            if self.varying().next().is_none() {
                break;
            }
        }
        // Two indices may both be right, and one between them wrong.
        let has_choices = self.varying().any(|output| !plan.buffers[output].tensor.dtype.is_float());
        Ok(if has_choices { Outcome::Unchecked } else { Outcome::Right(of_tile) })
    }

    fn count(&self, elements: impl Fn(usize) -> u64) -> u64 {
        self.outputs.iter().filter(|(_, extremes)| extremes.is_some()).map(|(&output, _)| elements(output)).sum()
    }

    /// The outputs whose repeats are not all the same.
    fn varying(&self) -> impl Iterator<Item = usize> {
        let varies = |extremes: &Option<Extremes>| extremes.as_ref().is_some_and(|[least, greatest]| least != greatest);
        self.outputs.iter().filter(move |(_, extremes)| varies(extremes)).map(|(&output, _)| output)
    }

    /// Over all of an output, if it has the dim and the device has it.
    fn fold_of(&self, output: usize) -> Option<Fold<'a>> {
        let axis = self.run.manifest.schema().tensors[output].axis_of(self.tiling.dim)?;
        let tensor = &self.run.plan.buffers[output].tensor;
        let fold = Fold { tensor, axis, slices: self.tiling.slices, length: tensor.layout.shape[axis] };
        self.device.known(output).is_none().then_some(fold)
    }

    /// Finds the first repeat that has the tile's wrong value, by folding ever shorter fronts of the output.
    fn locate(&mut self, wrong: &WrongElement, tile: &Plan) -> Result<Option<(usize, u64)>> {
        let Some(output) = tile.buffers.iter().position(|buffer| buffer.name == wrong.output) else { return Ok(None) };
        let Some(whole @ Fold { axis, slices, length, .. }) = self.fold_of(output) else { return Ok(None) };
        let (tensor, side) = (&tile.buffers[output].tensor, self.side);
        let bits = |extremes: &Extremes| tensor.dtype.load(&extremes[side], wrong.flat as usize);
        let value = self.outputs.get(&output).and_then(Option::as_ref).map(bits);
        let (mut without, mut with) = (0, length.div_ceil(slices));
        while with - without > 1 {
            let middle = without.midpoint(with);
            let front = self.device.extremes(output, Fold { length: middle * slices, ..whole })?;
            if front.as_ref().map(bits) == value { with = middle } else { without = middle }
        }
        let mut index = unravel(wrong.flat, &tensor.layout.shape);
        index[axis] = (index[axis] + without * slices).min(length - 1);
        Ok(Some((output, whole.tensor.layout.flat_of(&index))))
    }
}

impl Readback for Folded<'_, '_> {
    fn known(&self, buffer: usize) -> Option<Vec<Range<u64>>> {
        self.fold_of(buffer).is_none().then(Vec::new)
    }

    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        if !self.outputs.contains_key(&buffer) {
            let extremes = self.fold_of(buffer).map(|fold| self.device.extremes(buffer, fold)).transpose()?;
            self.outputs.insert(buffer, extremes.flatten());
        }
        let size = self.run.plan.buffers[buffer].tensor.dtype.size();
        windows.iter().all(|window| {
            let (bytes, range) = ((window.start * size) as usize..(window.end * size) as usize, window.clone());
            match &self.outputs[&buffer] {
                Some(extremes) => visit(Chunk { range, bytes: &extremes[self.side][bytes], unknown: &[] }),
                None => {
                    visit(Chunk { bytes: &vec![0; bytes.len()], unknown: &vec![true; range.clone().count()], range })
                }
            }
        });
        Ok(())
    }

    fn process(&mut self) -> Option<&mut dyn Process> {
        self.device.process()
    }
}

#[cfg(test)]
mod tests;
