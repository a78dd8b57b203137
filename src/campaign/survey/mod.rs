//! What a target's host code allocates and launches, learnt as formulas from a few probes. The generator then
//! aims at those sizes as it does at the ones that a manifest declares.

mod grids;
mod workspaces;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::formula::Formula;
use crate::model::op::{Role, Sizes};
use crate::model::tensor::{DType, mix};
use crate::runner::{Oracle, Survey};
use crate::search::given::case_at;
use crate::search::space::{Space, Walk};
use crate::target::manifest::Refusal;
use crate::target::{Observed, Target, TargetSpec};

const SMALL_PROBES: u64 = 5;
/// With fewer, a formula could fit by chance.
const LEAST_PROBES: usize = 3;
const MAX_PRODUCTS: usize = 20_000;
/// Small parameters are easily taken for one another, so each variable in a workspace is also tried at this.
const APART: i64 = 19;
/// A grid grows by whole blocks, so it shows its formula only at sizes such as these.
const LONG: [i64; 3] = [4099, 70_001, 9_000_011];

type Probe = (Sizes, Survey);

/// Each target with what was learnt of it, or the reason why it cannot run.
pub fn learn_all(targets: &[Arc<Target>], oracles: &mut [Oracle]) -> Vec<Result<Arc<Target>>> {
    let next = &AtomicUsize::new(0);
    let job = |oracle: &mut Oracle| -> Vec<_> {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        own.map_while(|index| Some((index, learn(oracle, targets.get(index)?)))).collect()
    };
    let mut learnt = Vec::from_iter(super::side_by_side(oracles, job).into_iter().flatten());
    learnt.sort_by_key(|(index, _)| *index);
    learnt.into_iter().map(|(_, target)| target).collect()
}

/// A workspace that is too large for any shape would rule a given case out, and may have been learnt wrongly.
pub fn learn_for(oracle: &mut Oracle, target: &Arc<Target>, case: &Case) -> Result<Arc<Target>> {
    let learnt = learn(oracle, target)?;
    Ok(if learnt.manifest.admit(case).is_ok() { learnt } else { target.clone() })
}

fn learn(oracle: &mut Oracle, target: &Arc<Target>) -> Result<Arc<Target>> {
    oracle.backend.can_run(target)?;
    if !target.profile().has_host_code {
        return Ok(target.clone());
    }
    let mut surveyor = Surveyor { oracle, target, space: &Space::of(target)?, probes: Vec::new() };
    let observed = surveyor.observe()?;
    if observed == Observed::default() {
        return Ok(target.clone());
    }
    let (spec, ptx) =
        (TargetSpec { observed, ..target.spec.clone() }, target.cuda.as_ref().map(|cuda| cuda.ptx.clone()));
    // The op may have no room for more tensors, or a tensor of such a name.
    Ok(Target::new(spec, ptx).map_or_else(|_| target.clone(), Arc::new))
}

struct Surveyor<'a, 'b> {
    oracle: &'a mut Oracle<'b>,
    target: &'a Arc<Target>,
    space: &'a Space,
    probes: Vec<Probe>,
}

impl Surveyor<'_, '_> {
    fn observe(&mut self) -> Result<Observed> {
        let schema = self.space.schema();
        // A Python target's scratch buffers are its workspaces, as the user knows them.
        if self.target.profile().allocates && schema.tensors.iter().any(|decl| decl.role == Role::Scratch) {
            return Ok(Observed::default());
        }
        // If a case fails, the search will say so.
        while (self.probes.len() as u64) < SMALL_PROBES && self.probe(None)? {}
        if self.probes.len() < LEAST_PROBES {
            return Ok(Observed::default());
        }
        let workspaces = self.workspaces()?;
        let has_grids = self.probes.iter().any(|(_, survey)| !survey.grids.is_empty());
        for dim in (0..schema.vars.len()).filter(|&var| has_grids && schema.vars[var].is_dim) {
            for length in LONG {
                if !self.probe(Some((dim, length)))? {
                    break;
                }
            }
        }
        let (grids, short_axes) = grids::fit(self.space, &self.probes);
        Ok(Observed { workspaces, grids, short_axes })
    }

    fn workspaces(&mut self) -> Result<Vec<(Vec<String>, Option<DType>)>> {
        let (schema, mut tried) = (self.space.schema(), 0u64);
        loop {
            let found = workspaces::fit(self.space, &self.probes);
            let mut axes = found.iter().flat_map(|(shape, _)| shape);
            let involved = axes.try_fold(0, |all, axis| {
                Formula::standalone(axis, &schema.scope).map(|formula| all | schema.depends_on(&formula))
            })?;
            let is_new = |&var: &usize| (involved & !tried) >> var & 1 == 1 && !schema.vars[var].is_dim;
            let Some(param) = (0..schema.vars.len()).find(is_new) else { return Ok(found) };
            tried |= 1 << param;
            self.probe(Some((param, APART)))?;
        }
    }

    /// Runs small sizes with few factors in common, and one variable at a given value. Returns whether that ran.
    fn probe(&mut self, given: Option<(usize, i64)>) -> Result<bool> {
        let (space, number) = (self.space, self.probes.len() as u64);
        // No memory is behind a launcher's buffers while it is surveyed.
        let (bytes, work) = if self.target.profile().allocates { (1 << 24, 1 << 28) } else { (1 << 32, u64::MAX) };
        let mut walk = Walk::new(space, space.manifest.promise.dtypes[0], bytes, work);
        // Switches stay as they are, for they choose the code.
        let is_size = |&index: &usize| space.schema().vars[index].max.abs_diff(space.schema().vars[index].min) >= 8;
        for index in (0..walk.vars.len()).filter(is_size) {
            let (random, is_dim) = (mix(number, index as u64), space.schema().vars[index].is_dim);
            let wanted =
                if is_dim { [3, 5, 7, 11, 13][random as usize % 5] } else { walk.vars[index] + (random % 3) as i64 };
            walk.move_to(index, wanted.max(walk.vars[index]));
        }
        given.filter(|(var, _)| is_size(var)).inspect(|&(var, value)| walk.move_to(var, value));
        let case = case_at(space, &walk.finish()?, space.manifest.promise.dtypes[0], number)?;
        let Some(survey) = self.oracle.runner.survey(self.target, &case, self.oracle.max_memory)? else {
            return Ok(false);
        };
        self.probes.push((space.manifest.admit(&case).map_err(Refusal::into_error)?, survey));
        Ok(true)
    }
}

/// Each size that differs between the probes, as a formula that is never negative, with its values.
fn factors(space: &Space, probes: &[Probe]) -> Vec<(String, Vec<u64>)> {
    let (schema, mut seen) = (space.schema(), HashSet::new());
    let is_size = |name: &str| name.contains(".shape[") || !name.contains(['.', '(']);
    let factor = |(slot, name): (usize, &String)| {
        let values = probes.iter().map(|(sizes, _)| u64::try_from(sizes.0[slot]).ok().filter(|&value| value > 0));
        let values: Vec<u64> = values.collect::<Option<_>>()?;
        let is_safe = name.contains('.') || schema.vars.get(slot).is_some_and(|var| var.min >= 0);
        let text = if is_safe { name.clone() } else { format!("max({name}, 0)") };
        (values.iter().any(|&value| value != values[0]) && seen.insert(values.clone())).then_some((text, values))
    };
    let is_choice = |slot: usize| schema.vars.get(slot).is_some_and(|var| !var.choices.is_empty());
    schema
        .scope
        .names
        .iter()
        .enumerate()
        .filter(|(slot, name)| is_size(name) && !is_choice(*slot))
        .filter_map(factor)
        .collect()
}
