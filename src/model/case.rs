//! One fully resolved input to an op. It holds values, not generator state, so it outlives the
//! generator that made it.

use std::fmt;
use std::hash::{Hash, Hasher};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::model::op::Named;
use crate::model::tensor::{DType, Poison, Tensor};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub op: String,
    pub dims: IndexMap<String, i64>,
    pub params: IndexMap<String, i64>,
    /// The parameters that are no plain integers.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub choices: IndexMap<String, serde_json::Value>,
    /// The type of every tensor that declares none of its own.
    pub dtype: DType,
    /// Inputs and outputs. Scratch buffers belong to the target.
    pub tensors: IndexMap<String, Tensor>,
    /// The inputs that the target's `prepare` has replaced, as they were before. A shrinker goes on from these.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub generated: IndexMap<String, Tensor>,
    pub placement: Placement,
}

/// What a case leaves to the harness. Alignment leaves only one end of a buffer flush with its guard, so cases vary which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub flush: Side,
    pub poison: Poison,
    /// Which configuration an autotuned kernel runs in: a position in its list, which wraps around.
    #[serde(default, skip_serializing_if = "is_first")]
    pub variant: u8,
}

fn is_first(variant: &u8) -> bool {
    *variant == 0
}

impl Placement {
    /// Between them these guard both ends exactly and use every poison.
    pub const VARIED: [Self; 3] = [
        Self { flush: Side::End, poison: Poison::Nan, variant: 0 },
        Self { flush: Side::Start, poison: Poison::Large, variant: 0 },
        Self { flush: Side::End, poison: Poison::Negative, variant: 0 },
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Start,
    #[default]
    End,
}

/// The dims and parameters, as `--set` takes them.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut words: Vec<String> =
            self.dims.iter().chain(&self.params).map(|(name, value)| format!("{name}={value}")).collect();
        words.extend(self.choices.iter().map(|(name, choice)| format!("{name}={}", Named::Chosen(choice))));
        words.extend((self.dtype != DType::F32).then(|| format!("dtype={}", self.dtype)));
        f.write_str(&words.join(" "))
    }
}

impl Case {
    pub fn var(&self, name: &str) -> Option<i64> {
        self.dims.get(name).or_else(|| self.params.get(name)).copied()
    }

    pub fn has_empty_dim(&self) -> bool {
        self.dims.values().any(|&n| n == 0)
    }

    /// The case as it was generated.
    pub fn unprepared(mut self) -> Self {
        self.tensors.extend(std::mem::take(&mut self.generated));
        self
    }

    /// Equal for equal cases, in every run of one build.
    pub fn digest(&self) -> u64 {
        self.digest_at(self.placement)
    }

    /// The digest that the case would have under this placement.
    pub fn digest_at(&self, placement: Placement) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.dims.values().chain(self.params.values()).for_each(|value| value.hash(&mut hasher));
        self.choices.values().for_each(|choice| choice.hash(&mut hasher));
        self.tensors.values().for_each(|tensor| tensor.hash(&mut hasher));
        (self.dtype, placement.flush, placement.poison).hash(&mut hasher);
        (placement.variant > 0).then(|| placement.variant.hash(&mut hasher));
        hasher.finish()
    }
}
