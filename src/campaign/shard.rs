//! One of several runs that share a campaign's cases.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Shard `number` of `count` takes every `count`-th case of each target. Numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub number: u16,
    pub count: u16,
}

impl Default for Shard {
    fn default() -> Self {
        Self { number: 1, count: 1 }
    }
}

impl Shard {
    /// Which of the campaign's cases its `nth` is.
    pub(super) fn index(self, nth: u64) -> u64 {
        nth * u64::from(self.count) + u64::from(self.number - 1)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').and_then(|(number, count)| number.parse().ok().zip(count.parse().ok()));
        let shard = parts.map(|(number, count)| Self { number, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.number))
            .ok_or("expected K/N with K from 1 to N, as in 1/4")
    }
}

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}
