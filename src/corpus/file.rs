//! The case file format. `docs/cases.md` describes it, and `tests/fixtures` pins each version.

use std::io::Write;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::case::Case;
use crate::error::{Error, Result, Source};
use crate::shrink::Explanation;
use crate::verdict::Failure;

const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub format: u64,
    pub target: String,
    pub case: Case,
    /// What was seen when the file was written. A replay judges the case afresh.
    pub finding: Failure,
    #[serde(default)]
    pub explanation: Explanation,
    /// How many runs failed, out of how many.
    pub reproduced: [u32; 2],
    pub environment: Environment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub warpfuzz: String,
    pub device: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
}

impl Saved {
    pub const FORMAT: u64 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&Source::read(path, MAX_BYTES)?)
    }

    pub fn parse(source: &Source) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let damaged = |cause: serde_json::Error| {
            let message = cause.to_string();
            let what = message.rsplit_once(" at line ").map_or(message.as_str(), |(what, _)| what);
            source.error_at(cause.line(), cause.column(), format!("not a valid case file: {what}"))
        };
        match serde_json::from_str::<Version>(&source.text).map_err(damaged)?.format {
            Self::FORMAT => serde_json::from_str(&source.text).map_err(damaged),
            other => Err(Error::input(format!(
                "{} has case format {other}, and this warpfuzz reads format {}; upgrade warpfuzz",
                source.name,
                Self::FORMAT
            ))),
        }
    }

    pub fn to_json(&self) -> String {
        let mut text = String::new();
        // Every map in these types has string keys, so this cannot fail.
        print(&serde_json::to_value(self).unwrap_or_default(), 0, &mut text);
        text + "\n"
    }

    /// The file appears whole or not at all, even if the process is killed or the disk fills.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || {
            let mut file = AtomicWriteFile::open(path)?;
            file.write_all(self.to_json().as_bytes())?;
            file.commit()
        };
        write().map_err(|cause| Error::harness(format!("cannot write {}: {cause}", path.display())))
    }

    /// The same for two findings with one symptom: one line or, failing that, one separating quantity.
    pub fn fingerprint(&self) -> String {
        let Self { target, finding, explanation, .. } = self;
        let quantity = explanation.threshold.as_ref().map(|threshold| &threshold.quantity);
        let place = finding
            .source()
            .unwrap_or_else(|| format!("{} {}", quantity.map_or("", String::as_str), explanation.needs.join(",")));
        let key = format!("{target}\n{}\n{}\n{place}", finding.kind, finding.buffer.as_deref().unwrap_or(""));
        blake3::hash(key.as_bytes()).to_hex()[..8].into()
    }
}

/// Indents like any pretty printer, but keeps on one line what fits on one, and lists of numbers.
fn print(value: &Value, depth: usize, out: &mut String) {
    let compact = value.to_string();
    let (brackets, items): (_, Vec<(Option<&String>, &Value)>) = match value {
        _ if compact.len() <= 72 => return out.push_str(&compact),
        Value::Object(fields) => (['{', '}'], fields.iter().map(|(key, value)| (Some(key), value)).collect()),
        Value::Array(items) if !items[0].is_number() => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
        _ => return out.push_str(&compact),
    };
    out.push(brackets[0]);
    for (i, (key, item)) in items.into_iter().enumerate() {
        out.push_str(if i == 0 { "\n" } else { ",\n" });
        out.push_str(&"  ".repeat(depth + 1));
        out.extend(key.map(|key| format!("{}: ", Value::from(key.as_str()))));
        print(item, depth + 1, out);
    }
    out.extend(["\n", &"  ".repeat(depth)]);
    out.push(brackets[1]);
}
