//! Changes to a case that keep as much of the rest as they can.

use super::Shrinker;
use crate::model::case::Case;
use crate::model::op::{Role, TensorDecl};
use crate::model::tensor::{Fill, Layout, Patch, Style, Tensor};
use crate::search::generate::{even_offsets, top_rows};
use crate::search::space::{Space, Walk};
use crate::target::manifest::Domain;

/// Literal data is copied for each candidate, so larger tensors keep their fill.
const MAX_COPIED: u64 = 1 << 27;

impl Shrinker<'_> {
    /// The least interesting value of a variable.
    pub(super) fn floor(&self, var: usize) -> i64 {
        let var = &self.space.schema().vars[var];
        i64::from(var.is_dim).clamp(var.min, var.max)
    }

    /// The variables after moving each as near to its wanted value as the constraints allow.
    pub(super) fn moved(&self, moves: &[(usize, i64)]) -> Vec<i64> {
        let mut vars = self.vars();
        moves.iter().for_each(|&(var, value)| vars[var] = value);
        if self.space.manifest.sizes(&vars, self.best.dtype, &[]).is_ok() {
            return vars;
        }
        let mut walk = Walk::from(self.space, self.best.dtype, self.vars());
        moves.iter().for_each(|&(var, value)| walk.move_to(var, value));
        walk.vars
    }

    pub(super) fn resized(&self, vars: &[i64]) -> Option<Case> {
        resize(self.space, &self.best, vars, false)
    }

    pub(super) fn with_tensor(&self, name: &str, change: impl FnOnce(&Tensor) -> Option<Tensor>) -> Option<Case> {
        let mut case = self.best.clone();
        case.tensors[name] = change(&self.best.tensors[name])?;
        Some(case)
    }

    pub(super) fn restyled(&self, name: &str, change: impl FnOnce(&mut Style)) -> Option<Case> {
        self.with_tensor(name, |tensor| {
            let mut style = tensor.layout.style();
            change(&mut style);
            relaid(tensor, style.layout(&tensor.layout.shape)?, false)
        })
    }

    /// The inputs that have elements, with the values that each may hold.
    pub(super) fn inputs(&self) -> Vec<(TensorDecl, Vec<Domain>)> {
        let Ok(sizes) = self.space.manifest.admit(&self.best) else { return Vec::new() };
        let inputs = self.space.schema().operands().filter(|decl| decl.role == Role::Input && sizes.numel(decl) > 0);
        inputs
            .filter_map(|decl| Some((decl.clone(), self.space.manifest.domains(decl, &sizes, self.best.dtype).ok()?)))
            .collect()
    }
}

/// The case with other variables. An axis that shrinks keeps its end if `keep_end`, else its start.
pub(super) fn resize(space: &Space, case: &Case, vars: &[i64], keep_end: bool) -> Option<Case> {
    let before = space.schema().measure(&space.manifest.vars_of(case), case.dtype, &[]).ok()?;
    let after = space.manifest.sizes(vars, case.dtype, &[]).ok()?;
    let mut tensors = Vec::new();
    for decl in space.schema().operands() {
        let old = &case.tensors[&decl.name];
        let mut tensor = relaid(old, old.layout.style().layout(&after.shape(decl))?, keep_end)?;
        if decl.offsets.is_some() && tensor.layout.numel() > 0 {
            let total = *space.manifest.domains(decl, &after, case.dtype).ok()?[0].valid.end();
            tensor = Tensor {
                fill: Some(refit_offsets(old, tensor.layout.numel(), total, keep_end)),
                patches: Vec::new(),
                ..tensor
            };
        } else if tensor.fill.is_some()
            && !decl.ranges.is_empty()
            && tensor.layout.numel() > 0
            && !tensor.dtype.is_float()
        {
            let from = space.manifest.domains(decl, &before, case.dtype).ok()?;
            refit(decl, &mut tensor, &from, &space.manifest.domains(decl, &after, case.dtype).ok()?);
        }
        tensors.push(tensor);
    }
    Some(space.manifest.assemble(vars, case.dtype, tensors, case.placement))
}

/// The tensor in another layout. Listed values keep their index as far as it exists.
fn relaid(old: &Tensor, layout: Layout, keep_end: bool) -> Option<Tensor> {
    let (from, to) = (&old.layout.shape, layout.shape.clone());
    let skipped = |axis: usize| if keep_end { from[axis].saturating_sub(to[axis]) } else { 0 };
    let listed = old.fill.as_ref().and_then(Fill::literal_len).is_some_and(|len| len > 1);
    if layout == old.layout {
        return Some(old.clone());
    }
    if listed && old.layout.numel() > 0 && layout.span() <= MAX_COPIED {
        return Some(old.copied(layout, |index| {
            index.iter_mut().enumerate().for_each(|(axis, i)| *i = (*i + skipped(axis)) % from[axis]);
        }));
    }
    let mut patches: Vec<Patch> = Vec::new();
    for patch in old.patches.iter().filter(|_| layout.numel() > 0) {
        let mut index = old.layout.index_at(patch.at)?;
        index.iter_mut().enumerate().for_each(|(axis, i)| *i = i.saturating_sub(skipped(axis)).min(to[axis] - 1));
        patches.push(Patch { at: layout.offset_of(&index), ..*patch });
    }
    Some(Tensor { dtype: old.dtype, layout, fill: old.fill.clone(), patches, tile: old.tile })
}

/// A value keeps its distance from the nearer end of its range, so that "the last row" and "just
/// outside" stay what they are.
fn carried(value: i64, from: &Domain, to: &Domain) -> i64 {
    let (low, high) = (*from.valid.start(), *from.valid.end());
    let from_top = to.valid.end().saturating_add(value.saturating_sub(high));
    let from_bottom = to.valid.start().saturating_add(value.saturating_sub(low));
    // A range that wraps has two halves, which meet at 0.
    let bottom = if value >= 0 { low.max(0) } else { low };
    match value {
        _ if from.also == Some(value) => value,
        _ if value > high => from_top,
        _ if value < low => from_bottom,
        0.. if value - bottom >= high - value => to.clamp(from_top.max(0)),
        ..0 if value - low < -value => to.clamp(from_bottom),
        _ => to.clamp(value),
    }
}

/// The first segments keep their lengths as far as they fit, or the last ones if `keep_end`.
fn refit_offsets(old: &Tensor, count: u64, total: i64, keep_end: bool) -> Fill {
    let Some(last) = old.layout.numel().checked_sub(1) else { return even_offsets(count, total) };
    let before = |at: u64| old.dtype.decode_int(old.bits(at.min(last)));
    let offset = |at: u64| match at {
        _ if at == count - 1 => total,
        0 => 0,
        _ if keep_end => (total - before(last) + before(last.saturating_sub(count - 1 - at))).max(0),
        _ => before(at).min(total),
    };
    Fill::Integers { values: (0..count).map(offset).collect() }
}

fn refit(decl: &TensorDecl, tensor: &mut Tensor, from: &[Domain], to: &[Domain]) {
    let carry = |at: usize, value: i64| carried(value, &from[at % from.len()], &to[at % to.len()]);
    tensor.patches.iter_mut().for_each(|patch| patch.value = carry(patch.at as usize, patch.value));
    match &mut tensor.fill {
        Some(Fill::Uniform { low, high, .. } | Fill::Ramp { low, high, .. }) => {
            *high = carry(0, *high);
            *low = carry(0, *low).min(*high);
        }
        Some(Fill::Integers { values }) => {
            *values = values.iter().enumerate().map(|(at, &value)| carry(at, value)).collect()
        }
        Some(Fill::Rows { origin, extent, pitch, .. }) => {
            let rows = tensor.layout.numel() / to.len() as u64;
            let mut fits = !decl.unique_rows || extent.iter().product::<u64>() >= rows;
            for (column, origin) in origin.iter_mut().enumerate().take(to.len()) {
                let reach = ((extent[column] - 1) * pitch[column]) as i64;
                *origin = to[column].clamp(carry(column, *origin + reach) - reach);
                fits &= to[column].promised.contains(&(*origin + reach));
            }
            if !fits {
                tensor.fill = Some(top_rows(decl, &tensor.layout, to));
            }
        }
        _ => {}
    }
}

/// The case with its largest variable about halved.
pub fn halved(space: &Space, case: &Case) -> Option<Case> {
    let vars = space.manifest.vars_of(case);
    let largest = (0..vars.len()).max_by_key(|&var| vars[var])?;
    let mut walk = Walk::from(space, case.dtype, vars.clone());
    walk.move_to(largest, vars[largest] / 2);
    resize(space, case, &walk.vars, false).filter(|_| walk.vars != vars)
}
