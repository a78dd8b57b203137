//! Passes that make layouts, types and values plainer.

use super::Shrinker;
use crate::model::case::{Case, Placement};
use crate::model::tensor::{Fill, Patch, Style, Tensor};
use crate::search::generate::{even_offsets, reals_between, top_rows};
use crate::target::manifest::Domain;

/// Tensors up to this size are written out in the case file.
const MAX_SPELT_OUT: u64 = 48;

pub(super) fn plain_layouts(s: &mut Shrinker) {
    for (name, tensor) in s.best.tensors.clone() {
        let rank = tensor.layout.shape.len();
        if s.attempt(s.restyled(&name, |style| *style = Style::contiguous(rank))) {
            continue;
        }
        s.attempt(s.restyled(&name, |style| style.offset = 0));
        s.attempt(s.restyled(&name, |style| style.offset = style.offset.min(1)));
        s.attempt(s.restyled(&name, |style| style.order.sort_unstable()));
        for axis in 0..rank {
            s.attempt(s.restyled(&name, |style| style.gaps[axis] = Some(0)));
        }
    }
}

pub(super) fn plain_dtype(s: &mut Shrinker) {
    s.attempt(Some(with_plain_dtype(s)));
}

pub(super) fn with_plain_dtype(s: &Shrinker) -> Case {
    s.space.manifest.retyped(&s.best, s.space.manifest.promise.dtypes[0])
}

pub(super) fn plain_fills(s: &mut Shrinker) {
    if s.best.tensors.values().any(|tensor| tensor.tile.is_some()) {
        let mut plain = s.best.clone();
        plain.tensors.values_mut().for_each(|tensor| tensor.tile = None);
        s.attempt(Some(plain));
    }
    for (decl, domains) in s.inputs() {
        let name = &decl.name;
        s.attempt(s.with_tensor(name, |tensor| Some(Tensor { patches: Vec::new(), ..tensor.clone() })));
        let tensor = s.best.tensors[name].clone();
        let within = |share| decl.reals.map(|reals| reals_between(reals, tensor.dtype, &tensor.layout, 0, [share; 2]));
        let plainest = match &domains[..] {
            [] if decl.reals.is_some() => [0.5, 0.0, 1.0].into_iter().filter_map(within).collect(),
            [domain] if decl.offsets.is_some() => vec![even_offsets(tensor.layout.numel(), *domain.valid.end())],
            // Zeros would hide too much, and so would make the case a poor regression test.
            [] => vec![
                Fill::constant(1),
                Fill::Ramp { low: 1, high: 100, run: 1 },
                Fill::Uniform { seed: 0, low: 1, high: 9 },
            ],
            [domain] if !decl.unique_rows => [0, *domain.promised.end(), *domain.promised.start()]
                .map(|value| Fill::constant(domain.clamp(value)))
                .into_iter()
                .chain(domain.also.map(Fill::constant))
                // Some failures need indices that differ, and these stay near the top as the range shrinks.
                .chain((!tensor.dtype.is_float()).then(|| top_rows(&decl, &tensor.layout, &domains)))
                .collect(),
            _ => vec![top_rows(&decl, &tensor.layout, &domains)],
        };
        let same = |fill: &Fill| {
            let small = tensor.layout.span() <= MAX_SPELT_OUT && tensor.patches.is_empty();
            Some(fill) == tensor.fill.as_ref()
                || (small && (0..tensor.layout.span()).all(|at| fill.bits(tensor.dtype, at) == tensor.bits(at)))
        };
        for fill in plainest.into_iter().take_while(|fill| !same(fill)) {
            if s.attempt(s.with_tensor(name, |tensor| Some(Tensor { fill: Some(fill), ..tensor.clone() }))) {
                break;
            }
        }
        for i in 0..s.best.tensors[name].patches.len() {
            let Patch { at, value } = s.best.tensors[name].patches[i];
            let Some(domain) = domains.get(at as usize % domains.len().max(1)) else { break };
            lower_int(s, value, domain, |s, value| {
                s.with_tensor(name, |tensor| {
                    let mut tensor = tensor.clone();
                    tensor.patches[i].value = value;
                    Some(tensor)
                })
            });
        }
    }
}

/// Moves a valid index towards 0, and an invalid one towards just outside its range.
fn lower_int(s: &mut Shrinker, value: i64, domain: &Domain, with: impl Fn(&Shrinker, i64) -> Option<Case>) {
    let goal = match value {
        _ if domain.also == Some(value) => return,
        _ if domain.valid.contains(&value) => domain.clamp(0),
        _ if value > *domain.valid.end() || s.attempt(with(s, domain.valid.end() + 1)) => domain.valid.end() + 1,
        _ => domain.valid.start() - 1,
    };
    if goal > value && value < *domain.valid.start() && goal > *domain.valid.end() {
        return;
    }
    let distance = std::cell::Cell::new(value.abs_diff(goal));
    let attempt = |s: &mut Shrinker, nearer: u64| {
        let value =
            if value > goal { goal.saturating_add_unsigned(nearer) } else { goal.saturating_sub_unsigned(nearer) };
        let kept = s.attempt(with(s, value));
        distance.set(if kept { nearer } else { distance.get() });
        kept
    };
    s.lower(|_| distance.get(), attempt, goal.unsigned_abs());
}

/// A small case should show its data, and later passes can then work on single elements.
pub(super) fn spell_out(s: &mut Shrinker) {
    for (decl, _) in s.inputs() {
        s.attempt(s.with_tensor(&decl.name, |tensor| {
            let listed = tensor.fill.as_ref().and_then(Fill::literal_len).is_some();
            (!listed && tensor.layout.span() <= MAX_SPELT_OUT).then(|| tensor.copied(tensor.layout.clone(), |_| {}))
        }));
    }
}

/// Replaces ever smaller runs of listed values with a plain one.
pub(super) fn plain_literals(s: &mut Shrinker) {
    for (decl, domains) in s.inputs() {
        let name = &decl.name;
        let Some(len) = s.best.tensors[name].fill.as_ref().and_then(Fill::literal_len).filter(|&len| len > 1) else {
            continue;
        };
        let dtype = s.best.tensors[name].dtype;
        let plain = |at: usize| domains.get(at % domains.len().max(1)).map_or(1, |domain| domain.clamp(0));
        let mut run = len.div_ceil(2);
        // A long list gets a few rounds only, for each costs as many probes as it has runs.
        while run > 0 && len / run <= 64 {
            for start in (0..len).step_by(run) {
                s.attempt(s.with_tensor(name, |tensor| {
                    let bits = |at: usize| {
                        if (start..start + run).contains(&at) {
                            dtype.encode_int(plain(at))
                        } else {
                            tensor.bits(at as u64)
                        }
                    };
                    Some(Tensor { fill: Some(Fill::literal(dtype, (0..len).map(bits).collect())), ..tensor.clone() })
                }));
            }
            run /= 2;
        }
    }
}

/// Moves each invalid index in a short list to just outside its range.
pub(super) fn near_invalid(s: &mut Shrinker) {
    for (decl, domains) in s.inputs().into_iter().filter(|(_, domains)| !domains.is_empty()) {
        let Some(Fill::Integers { values }) = s.best.tensors[&decl.name].fill.clone() else { continue };
        let listed = values.iter().zip(domains.iter().cycle()).enumerate().take(MAX_SPELT_OUT as usize);
        for (at, (&value, domain)) in listed.filter(|(_, (value, domain))| !domain.valid.contains(value)) {
            lower_int(s, value, domain, |s, value| {
                s.with_tensor(&decl.name, |tensor| {
                    let Some(Fill::Integers { values }) = &tensor.fill else { return None };
                    let values = [&values[..at], &[value], &values[at + 1..]].concat().into();
                    Some(Tensor { fill: Some(Fill::Integers { values }), ..tensor.clone() })
                })
            });
        }
    }
}

pub(super) fn plain_placement(s: &mut Shrinker) {
    s.attempt(Some(Case { placement: Placement { poison: Default::default(), ..s.best.placement }, ..s.best.clone() }));
    if s.best.placement.variant > 0 {
        s.attempt(Some(Case { placement: Placement { variant: 0, ..s.best.placement }, ..s.best.clone() }));
    }
}
