//! What checking one case can say. A harness error is none of these.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Pass(Checked),
    Fail(Box<Failure>),
    /// The case was not run, for the reason given.
    Skip(String),
    /// The target turned the case down in so many words, which states a limit.
    Refused(String),
    /// The case was run, and nothing can be concluded.
    Inconclusive(String),
}

impl Verdict {
    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Fail(failure) = self { Some(failure) } else { None }
    }

    /// Each thing that went wrong.
    pub fn failures(&self) -> Vec<Failure> {
        self.failure().cloned().map(Failure::split).unwrap_or_default()
    }
}

/// What the checks on a run that came to its end have shown so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub checked: Checked,
    pub failures: Vec<Failure>,
}

impl Comparison {
    /// Adds what another reference made of other outputs.
    pub fn add(&mut self, other: Self) {
        self.checked.elements += other.checked.elements;
        self.checked.total += other.checked.total;
        self.checked.partial = other.checked.partial.or(self.checked.partial.take());
        self.failures.extend(other.failures);
    }

    pub fn has_wrong_value(&self) -> bool {
        self.failures.iter().any(Failure::is_value)
    }
}

impl From<Comparison> for Verdict {
    fn from(Comparison { checked, failures }: Comparison) -> Self {
        match Failure::join(failures) {
            Some(failure) => Failure { compared: checked.elements, ..failure }.into(),
            None => Self::Pass(checked),
        }
    }
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Fail(Box::new(failure))
    }
}

/// How much a pass is worth.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    /// Output elements that were checked, and how many there are.
    pub elements: u64,
    pub total: u64,
    /// Why the check was not whole.
    pub partial: Option<String>,
    /// The flaw in an input that both sides rejected.
    pub rejected: Option<String>,
}

impl Checked {
    pub fn has_every_element(&self) -> bool {
        self.elements == self.total
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    Mismatch,
    Unwritten,
    InputModified,
    Race,
    Uninitialized,
    Barrier,
    Launch,
    Assert,
    AcceptedInvalid,
    Nondeterministic,
    Hang,
    Crash,
    Exception,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buffer: Option<String>,
    /// Where it happened; for a race, then where the other access did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Site>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The first few wrong elements, which an exported reproducer checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<WrongElement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map: Option<WrongMap>,
    /// What tells it from others of its kind where no line does: an exception's text, without its sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The kernel, where that is known and no site names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// That kernel's source file, where its symbol gives it. Two files may each have a kernel of one name.
    /// An exception in a backward pass has no kernel, and the file of its forward pass's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_file: Option<String>,
    /// Where no one kernel can be named: those of its pass, apart from elementwise ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub among: Vec<String>,
    /// A stray write that stayed within the bytes which PyTorch's allocator adds to a buffer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_padding: bool,
    /// In a verdict: what else went wrong in the same run, and how many output elements were compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Failure>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub compared: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Where the wrong elements of an output lie. The cells split the rows and the columns evenly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrongMap {
    /// The product of the leading axes.
    pub rows: u64,
    /// The last axis.
    pub cols: u64,
    /// Up to 16 lines of up to 32 cells: `.` is right, `x` holds a wrong element, `?` was not compared.
    pub cells: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrongElement {
    pub output: String,
    /// Its position in row-major order.
    pub flat: u64,
    /// In decimal, since JSON has no NaN.
    pub expected: String,
    /// The whole distance that is allowed.
    pub tolerance: f64,
}

/// How much a verdict may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    /// For one of many cases: a large one is sampled.
    Quick,
    /// For a case that the user asked about.
    Thorough,
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            buffer: None,
            sites: Vec::new(),
            notes: Vec::new(),
            elements: Vec::new(),
            map: None,
            signature: None,
            kernel: None,
            kernel_file: None,
            among: Vec::new(),
            in_padding: false,
            also: Vec::new(),
            compared: 0,
        }
    }

    /// A failure in a backward pass is filed under a gradient.
    pub fn is_backward(&self) -> bool {
        self.buffer.as_ref().is_some_and(|name| name.starts_with("grad_"))
    }

    /// The first, with the others beside it.
    pub fn join(failures: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut all = failures.into_iter().flat_map(Self::split);
        let first = all.next()?;
        Some(Self { also: all.collect(), ..first })
    }

    pub fn split(mut self) -> Vec<Self> {
        let also = std::mem::take(&mut self.also);
        [Self { compared: 0, ..self }].into_iter().chain(also).collect()
    }

    /// Whether it is about what an output holds, as opposed to what the run did.
    pub fn is_value(&self) -> bool {
        matches!(self.kind, Kind::Mismatch | Kind::Unwritten)
    }

    pub fn of(self, buffer: &str) -> Self {
        Self { buffer: Some(buffer.into()), ..self }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// `file:line`, if known.
    pub fn source(&self) -> Option<String> {
        self.sites.first().map(|site| format!("{}:{}", site.file, site.line))
    }

    /// Whether the two may be one symptom. What either leaves unknown matches anything.
    pub fn resembles(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.is_none() || b.is_none() || a == b
        }
        self.kind == other.kind
            && agree(self.buffer.as_ref(), other.buffer.as_ref())
            && agree(self.source(), other.source())
            && agree(self.signature.as_ref(), other.signature.as_ref())
    }
}

/// A thread at a line of source, or of PTX where the compiler recorded no lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub file: String,
    pub line: u32,
    pub kernel: String,
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// For a line in a header: the line of the kernel's own file that led there, as `file:line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub called_from: Option<String>,
}

impl Site {
    pub fn who(&self) -> String {
        let ([bx, by, bz], [tx, ty, tz]) = (self.block, self.thread);
        format!("block ({bx},{by},{bz}), thread ({tx},{ty},{tz})")
    }
}
