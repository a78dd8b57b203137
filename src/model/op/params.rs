//! An op's dims and parameters. A parameter that is no plain integer is a position in a list of choices.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::declare::{Name, Table, check_spelling};
use crate::model::error::{Result, Source};
use crate::model::formula::{Form, No, Value};

/// A range of floats is tried at its ends, and at the points that split it into this many steps.
const STEPS: u32 = 16;
const MAX_CHOICES: usize = 256;

/// A dim or a parameter. Variable `i` is slot `i`.
#[derive(Clone, Debug)]
pub struct Var {
    pub name: String,
    pub is_dim: bool,
    pub min: i64,
    pub max: i64,
    /// What `check` takes when the variable is not set.
    pub default: i64,
    /// A parameter with a declared default, which many kernels do not have.
    pub optional: bool,
    /// If there are any, the variable is a position among them.
    pub choices: Vec<Json>,
}

/// The least and the greatest integer, or a table that says more.
pub type ParamText = Form<No, [i64; 2], ParamTable>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ParamTable {
    range: Option<[f64; 2]>,
    #[serde(default)]
    log: bool,
    one_of: Option<Vec<Json>>,
}

/// Floats from `low` to `high`, both included.
#[derive(Clone, Copy, Debug)]
pub struct Reals {
    pub low: f64,
    pub high: f64,
    pub log: bool,
}

/// The value of a dim, a parameter or a derived size, as the user's code gets it.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Named<'a> {
    Whole(i128),
    Chosen(&'a Json),
}

impl Reals {
    pub fn new([low, high]: [f64; 2], log: bool) -> std::result::Result<Self, &'static str> {
        if !(low.is_finite() && high.is_finite() && low <= high) {
            return Err("a range of floats is `[least, greatest]`, both finite");
        }
        if log && low <= 0.0 { Err("a log scale needs a range above 0") } else { Ok(Self { low, high, log }) }
    }

    /// The value that lies this share of the way up.
    pub fn at(self, share: f64) -> f64 {
        let between = |low: f64, high: f64| low * (1.0 - share) + high * share;
        let value = if self.log {
            libm::exp(between(libm::log(self.low), libm::log(self.high)))
        } else {
            between(self.low, self.high)
        };
        value.clamp(self.low, self.high)
    }

    pub fn contains(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }
}

impl ParamTable {
    fn choices(&self) -> std::result::Result<Vec<Json>, String> {
        match (self.range, &self.one_of) {
            (Some(range), None) => {
                let reals = Reals::new(range, self.log)?;
                let short = |value: f64| format!("{value:.2e}").parse().ok().filter(|&short| reals.contains(short));
                let inner = (1..STEPS).map(|step| reals.at(f64::from(step) / f64::from(STEPS)));
                let mut all: Vec<f64> = inner.map(|value| short(value).unwrap_or(value)).chain(range).collect();
                all.sort_by(f64::total_cmp);
                all.dedup();
                Ok(all.into_iter().map(Json::from).collect())
            }
            (None, Some(all)) if !self.log => {
                let is_sound = (1..=MAX_CHOICES).contains(&all.len())
                    && all.iter().all(|choice| !choice.is_array() && !choice.is_object());
                let why = format!("`one_of` lists from 1 to {MAX_CHOICES} numbers, strings or booleans");
                is_sound.then(|| all.clone()).ok_or(why)
            }
            _ => Err("give `range`, perhaps with `log`, or `one_of`".into()),
        }
    }
}

impl Var {
    /// A parameter of few values, which chooses the code.
    pub fn is_switch(&self) -> bool {
        !self.is_dim && self.max.abs_diff(self.min) < 8
    }

    pub const MAX: usize = 64;

    /// Adds dims and then parameters to `vars`.
    pub fn declare(vars: &mut Vec<Self>, dims: &[Name], params: &Table<ParamText>, source: &Source) -> Result<()> {
        let all = dims.iter().map(|name| (name, None)).chain(params.iter().map(|(name, text)| (name, Some(text))));
        for (name, text) in all {
            check_spelling(name, source)?;
            let refuse = |why: String| source.error(name.span(), why);
            let (mut choices, is_dim) = (Vec::new(), text.is_none());
            let [min, max] = match text {
                None => [0, 1 << 40],
                Some(Form::List(range)) => *range,
                Some(Form::Table(table)) => {
                    choices = table.choices().map_err(|why| refuse(format!("`{name}`: {why}")))?;
                    [0, choices.len() as i64 - 1]
                }
                Some(Form::Short(never)) => match *never {},
            };
            if vars.iter().any(|var| var.name == *name.get_ref()) {
                return Err(refuse(format!("`{name}` is declared twice")));
            } else if vars.len() == Self::MAX {
                return Err(refuse(format!("an op may have at most {} dims and params", Self::MAX)));
            } else if min > max || min.unsigned_abs().max(max.unsigned_abs()) > 1 << 40 {
                return Err(refuse(format!("`{name}` needs `[least, greatest]`, both within 2^40")));
            }
            let default = i64::from(is_dim).clamp(min, max);
            vars.push(Self { name: name.get_ref().clone(), is_dim, min, max, default, optional: false, choices });
        }
        Ok(())
    }

    /// Its choices as a formula sees them, if they are all numbers or booleans.
    pub(super) fn numbers(&self) -> Option<Vec<Value>> {
        let number = |choice: &Json| {
            let whole = choice.as_i64().or(choice.as_bool().map(i64::from));
            whole.map(|whole| Value::Int(whole.into())).or(choice.as_f64().map(Value::Float))
        };
        self.choices.iter().map(number).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    pub fn named(&self, value: i128) -> Named<'_> {
        usize::try_from(value).ok().and_then(|at| self.choices.get(at)).map_or(Named::Whole(value), Named::Chosen)
    }
}

/// As `--set` takes it.
impl std::fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Whole(value) => value.fmt(f),
            Self::Chosen(Json::String(text)) => text.fmt(f),
            Self::Chosen(other) => other.fmt(f),
        }
    }
}
