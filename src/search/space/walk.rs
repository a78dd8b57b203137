//! Moving through valid values of the variables.
//!
//! A walk starts at a valid point and each move keeps it valid, so nothing is ever rejected.

use super::{Quantity, Space};
use crate::model::error::{Error, Result};
use crate::model::formula::Formula;
use crate::model::op::{Invalid, Schema, Sizes};
use crate::model::tensor::{DType, mix};

pub struct Walk<'a> {
    space: &'a Space,
    dtype: DType,
    pub vars: Vec<i64>,
    max_bytes: u64,
    max_work: u64,
    /// The limit on bytes may be met by [`Space::leanest`] layouts.
    pub lean: bool,
    broken: Option<Error>,
    /// Values that the variable being moved cannot take alone. A bisection rounds many of its steps to the same ones.
    refused: Vec<i64>,
    /// Whether moving another variable too might have made one of its steps valid.
    has_partner: bool,
}

/// What a walk needs to know of the constraints.
#[derive(Debug)]
pub(super) struct Rules {
    /// What a constraint may want a variable to be a multiple of.
    moduli: Vec<i64>,
    /// For each variable, the constraints that name it alone. They refuse most of what a walk
    /// tries, and need no shape to be measured.
    own: Vec<Vec<Formula>>,
    /// For each constraint, the variables that it depends on, as a bit set.
    involved: Vec<u64>,
}

impl Rules {
    pub fn of(schema: &Schema) -> Self {
        let constants = schema.requires.iter().flat_map(|rule| rule.constants());
        let mut moduli: Vec<i64> = constants.filter(|c| (2..1 << 40).contains(c)).map(|c| c as i64).collect();
        moduli.sort_unstable();
        moduli.dedup();
        let own = |var| schema.requires.iter().filter_map(|rule| rule.of_one(var)).collect();
        let involved = schema.requires.iter().map(|rule| schema.depends_on(rule)).collect();
        Self { moduli, involved, own: (0..schema.vars.len()).map(own).collect() }
    }

    fn refuse(&self, var: usize, value: i64) -> bool {
        self.own[var].iter().any(|rule| matches!(rule.holds(&[value.into()]), Ok(false)))
    }
}

#[derive(PartialEq)]
enum Standing {
    Fine,
    TooLarge,
    /// With the variables that might mend it, as a bit set.
    Invalid(u64),
}

impl<'a> Walk<'a> {
    /// The limits give way to the starting point, which is the smallest that the target takes.
    pub fn new(space: &'a Space, dtype: DType, max_bytes: u64, max_work: u64) -> Self {
        let (schema, vars) = (space.schema(), space.base(dtype).to_vec());
        let sizes = schema.measure(&vars, dtype, &[]).ok();
        let least_work = sizes.as_ref().and_then(|sizes| schema.work(sizes).ok()).unwrap_or(0);
        let max_bytes = max_bytes.max(sizes.map_or(0, |sizes| schema.bytes(&sizes)));
        let max_work = max_work.max(least_work.saturating_mul(8));
        Self { max_bytes, max_work, ..Self::from(space, dtype, vars) }
    }

    /// A walk from the valid point `vars`, with no limits.
    pub fn from(space: &'a Space, dtype: DType, vars: Vec<i64>) -> Self {
        let (lean, broken, refused, has_partner) = Default::default();
        Self { space, dtype, vars, max_bytes: u64::MAX, max_work: u64::MAX, lean, broken, refused, has_partner }
    }

    /// The variables, unless a formula failed on the way.
    pub fn finish(self) -> Result<Vec<i64>> {
        self.broken.map_or(Ok(self.vars), Err)
    }

    fn bytes(&self, vars: &[i64], sizes: &Sizes) -> u64 {
        let (schema, dense) = (self.space.schema(), self.space.schema().bytes(sizes));
        let lean = || {
            let layouts = self.space.leanest(vars, self.dtype, sizes)?;
            Some(schema.bytes(&schema.measure(vars, self.dtype, &layouts.iter().collect::<Vec<_>>()).ok()?))
        };
        (self.lean && dense > self.max_bytes).then(lean).flatten().unwrap_or(dense)
    }

    /// Takes the values if they are valid and within the limits.
    fn take(&mut self, changes: &[(usize, i64)]) -> Standing {
        let schema = self.space.schema();
        if changes.iter().any(|&(var, value)| !(schema.vars[var].min..=schema.vars[var].max).contains(&value)) {
            return Standing::TooLarge;
        } else if changes.iter().any(|&(var, value)| self.space.rules.refuse(var, value)) {
            return Standing::Invalid(0);
        }
        let mut vars = self.vars.clone();
        changes.iter().for_each(|&(var, value)| vars[var] = value);
        let measured = self.space.manifest.sizes(&vars, self.dtype, &[]);
        match measured.and_then(|sizes| Ok((self.bytes(&vars, &sizes), schema.work(&sizes).map_err(Invalid::Broken)?)))
        {
            Ok((bytes, work)) if bytes <= self.max_bytes && work <= self.max_work => {
                if changes.len() > 1 {
                    self.refused.clear();
                }
                self.vars = vars;
                Standing::Fine
            }
            Ok(_) | Err(Invalid::Shape(_) | Invalid::Range(_)) => Standing::TooLarge,
            Err(Invalid::Broken(error)) => {
                self.broken.get_or_insert(error);
                Standing::Invalid(u64::MAX)
            }
            Err(Invalid::Unmet(rule)) => Standing::Invalid(self.space.rules.involved[rule]),
            Err(Invalid::Domain(_)) => Standing::Invalid(u64::MAX),
        }
    }

    /// Takes `wanted` or a round number near it, moving a second variable if they are tied.
    fn take_near(&mut self, var: usize, wanted: i64, with_partner: bool) -> bool {
        let menders = match self.take(&[(var, wanted)]) {
            Standing::Fine => return true,
            Standing::TooLarge => return false,
            Standing::Invalid(menders) => menders,
        };
        self.has_partner |= menders & !(1 << var) != 0;
        let (current, rules) = (self.vars[var], &self.space.rules);
        let is_worth_trying = |&value: &i64| {
            value.abs_diff(wanted) < current.abs_diff(wanted)
                && !rules.refuse(var, value)
                && !self.refused.contains(&value)
        };
        for value in roundings(wanted, &rules.moduli, is_worth_trying) {
            if self.take(&[(var, value)]) == Standing::Fine {
                return true;
            }
            self.refused.push(value);
        }
        let partners = (0..self.vars.len()).filter(|&other| with_partner && other != var && menders >> other & 1 == 1);
        partners.into_iter().any(|other| {
            let theirs = self.vars[other];
            let scaled = (theirs.saturating_mul(wanted)).checked_div(current).unwrap_or(wanted);
            let mut values = [wanted, scaled, theirs + wanted - current].into_iter().filter(|&value| value != theirs);
            values.any(|value| self.take(&[(var, wanted), (other, value)]) == Standing::Fine)
        })
    }

    /// Moves `var` as near to `wanted` as the constraints and limits allow.
    pub fn move_to(&mut self, var: usize, wanted: i64) {
        let declared = &self.space.schema().vars[var];
        let (start, wanted) = (self.vars[var], wanted.clamp(declared.min, declared.max));
        self.refused.clear();
        self.has_partner = false;
        for with_partner in [false, true] {
            let is_over = self.vars[var] != start || start == wanted || with_partner && !self.has_partner;
            if is_over || self.take_near(var, wanted, with_partner) {
                return;
            }
            let (mut reached, mut refused) = (start, wanted);
            while reached.abs_diff(refused) > 1 {
                let middle = reached.midpoint(refused);
                *(if self.take_near(var, middle, with_partner) { &mut reached } else { &mut refused }) = middle;
            }
        }
    }

    /// `quantity` with `var` at `value`, whether or not that is valid.
    fn probe(&self, quantity: &Quantity, var: usize, value: i64) -> Option<i128> {
        let mut vars = self.vars.clone();
        vars[var] = value;
        quantity.value(&self.space.schema().measure(&vars, self.dtype, &[]).ok()?)
    }

    pub fn value(&self, quantity: &Quantity) -> i128 {
        self.probe(quantity, 0, self.vars[0]).unwrap_or(0)
    }

    /// The value at which more of `var` stops making more of `quantity`, if there is one ahead.
    pub fn cap(&self, quantity: &Quantity, var: usize) -> Option<i128> {
        let [far, farther] = [1 << 33, 1 << 34].map(|value| self.probe(quantity, var, value));
        far.filter(|&cap| far == farther && cap > self.value(quantity))
    }

    /// The least value of `var` that takes `quantity` to `goal`, or `None` if more of `var` makes
    /// no more of it.
    pub fn solve(&self, quantity: &Quantity, var: usize, goal: i128) -> Option<i64> {
        let declared = &self.space.schema().vars[var];
        let current = self.vars[var];
        let reaches = |value| self.probe(quantity, var, value).map_or(value > current, |q| q >= goal);
        let (mut low, mut high) = (declared.min.max(0) - 1, current.max(1));
        while !reaches(high) {
            if high >= declared.max {
                return (self.probe(quantity, var, high) > Some(self.value(quantity))).then_some(high);
            }
            (low, high) = (high, (high * 16).min(declared.max));
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if reaches(middle) { &mut high } else { &mut low }) = middle;
        }
        (high <= current || self.probe(quantity, var, high).is_some()).then_some(high)
    }
}

/// Values near `wanted` that constraints tend to like, nearest first.
fn roundings(wanted: i64, moduli: &[i64], keep: impl Fn(&i64) -> bool) -> Vec<i64> {
    let power = 1 << wanted.max(1).ilog2();
    let multiples = moduli.iter().flat_map(|m| [wanted / m * m, (wanted / m + 1) * m]);
    let mut near: Vec<i64> = multiples.chain([wanted - 1, wanted + 1, power, 2 * power]).filter(keep).collect();
    near.sort_by_key(|value| (value.abs_diff(wanted), *value));
    near.dedup();
    near
}

/// Searches for small valid values, from the defaults, by changing what unmet constraints mention.
pub(super) fn find_base(space: &Space, dtype: DType) -> Result<Vec<i64>> {
    const STEPS: u64 = 20_000;
    let schema = space.schema();
    let defaults: Vec<i64> = schema.vars.iter().map(|var| var.default.min(var.max).max(var.min)).collect();
    let mut pool = vec![1, 2, 3, 4, 8, 0];
    pool.extend(space.rules.moduli.iter().flat_map(|&m| [m, m + 1, m - 1]));
    let (mut vars, mut unmet) = (defaults.clone(), vec![0u64; schema.requires.len()]);
    for step in 0..STEPS {
        let involved = match space.manifest.sizes(&vars, dtype, &[]) {
            Ok(_) => return Ok(lowered(space, dtype, vars, &defaults, &pool)),
            Err(Invalid::Broken(error)) => return Err(error),
            Err(Invalid::Unmet(rule)) => {
                unmet[rule] += 1;
                space.rules.involved[rule]
            }
            Err(_) => u64::MAX,
        };
        let involved: Vec<usize> = (0..vars.len()).filter(|var| involved >> var & 1 == 1).collect();
        let draw = |stream: u64, len: usize| (mix(stream, step) % len.max(1) as u64) as usize;
        let Some(&var) = involved.get(draw(1, involved.len())) else { break };
        // Later steps reach further: to multiples of the constants, then to other variables.
        let reach = if step < STEPS / 20 { 1 } else { 1 << draw(2, 12) };
        let other = if draw(3, 8) == 0 { vars[draw(4, vars.len())] } else { 1 };
        let value = pool[draw(5, pool.len())].saturating_mul(reach).saturating_mul(other);
        if step % 64 == 63 {
            vars.clone_from(&defaults);
        }
        vars[var] = value.min(schema.vars[var].max).max(schema.vars[var].min);
    }
    let worst = unmet.iter().zip(&schema.requires).skip(space.manifest.op_requires).max_by_key(|(count, _)| **count);
    Err(match worst.or(unmet.iter().zip(&schema.requires).max_by_key(|(count, _)| **count)) {
        Some((_, rule)) => {
            rule.error(format!("found no sizes that satisfy `{rule}` together with the other constraints"))
        }
        None => space.manifest.source.error(0..0, "found no sizes that give every tensor a valid shape and values"),
    })
}

fn lowered(space: &Space, dtype: DType, mut vars: Vec<i64>, defaults: &[i64], pool: &[i64]) -> Vec<i64> {
    for var in 0..vars.len() {
        let mut smaller: Vec<i64> =
            pool.iter().copied().chain([defaults[var]]).chain((0..40).map(|n| 1 << n)).collect();
        smaller.retain(|value| (defaults[var]..vars[var]).contains(value));
        smaller.sort_unstable();
        let with = |value| [&vars[..var], &[value], &vars[var + 1..]].concat();
        if let Some(lower) = smaller.into_iter().map(with).find(|vars| space.manifest.sizes(vars, dtype, &[]).is_ok()) {
            vars = lower;
        }
    }
    vars
}
