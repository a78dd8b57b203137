//! A target as it was described, before anything in it is checked. A TOML manifest is one way to write
//! one, and the catalogue of stock ops is another.

mod tree;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::Learnt;
use super::manifest::{CpuSpec, LaunchSpec, RuleSpec, SlidingSpec};
use crate::model::error::{Error, Result, Source};
use crate::model::formula::{self, Form, No, Written};
use crate::model::op::{Declaration, Name, ParamText, Table, TensorTable, TensorText};
use crate::model::tensor::DType;

/// Where a spec comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// What commands and reports call the target.
    pub name: String,
    /// The manifest's path. `None` for a target inside the binary.
    pub path: Option<PathBuf>,
    /// What errors point into. It has no text unless the spec was read from TOML.
    pub source: Arc<Source>,
}

impl Origin {
    /// The folder that the spec's paths start from.
    pub fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }
}

/// What a target's host code was seen to do, as formulas. They steer the search, and a wrong one changes no verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// A formula for each axis, and the type unless that is the case's.
    pub workspaces: Vec<(Vec<String>, Option<DType>)>,
    /// The extents of grid axes.
    pub grids: Vec<String>,
    /// Those of them that were a y or z axis, which ends at 65,535.
    pub short_axes: Vec<String>,
}

impl Observed {
    pub(super) fn scratch(&self) -> Table<TensorText> {
        let one = |(number, (shape, dtype)): (usize, &(Vec<String>, Option<DType>))| {
            let shape = shape.iter().map(|axis| Spanned::new(0..0, formula::Text::Formula(axis.clone())));
            let table = TensorTable { shape: Some(shape.collect()), dtype: *dtype, ..TensorTable::default() };
            (Name::new(0..0, format!("workspace_{number}")), Form::Table(table))
        };
        (1..).zip(&self.workspaces).map(one).collect()
    }
}

/// One for all dtypes, or one for each.
type AccumulatorSpec = Form<DType, No, IndexMap<DType, DType>>;
type PrecisionSpec = Form<No, Vec<Name>, IndexMap<DType, Vec<Name>>>;

/// The fields are the keys of a manifest, which `docs/manifests.md` and `docs/torch.md` describe.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetSpec {
    #[serde(skip)]
    pub origin: Origin,
    /// Set if it was learnt from a Python call.
    #[serde(skip)]
    pub learnt: Option<Arc<Learnt>>,
    #[serde(skip)]
    pub observed: Observed,
    pub op: Spanned<Form<String, No, Declaration>>,
    #[serde(default)]
    pub params: Table<ParamText>,
    pub prepare: Option<Name>,
    #[serde(default)]
    pub mutates: Vec<Name>,
    pub source: Option<Name>,
    #[serde(default)]
    pub includes: Vec<String>,
    #[serde(default)]
    pub defines: Vec<String>,
    #[serde(default)]
    pub flags: Vec<String>,
    #[serde(default)]
    pub require: Vec<Written>,
    pub work: Option<Written>,
    pub dtypes: Option<Spanned<Vec<DType>>>,
    #[serde(default)]
    pub layouts: Vec<Name>,
    #[serde(default)]
    pub indices: Vec<Name>,
    #[serde(default)]
    pub values: Vec<Name>,
    pub precision: Option<PrecisionSpec>,
    #[serde(default)]
    pub empty: bool,
    pub align: Option<Spanned<u64>>,
    pub accumulator: Option<Spanned<AccumulatorSpec>>,
    pub error_flag: Option<Name>,
    #[serde(default)]
    pub types: Table<DType>,
    #[serde(default, rename = "let")]
    pub lets: Table<Written>,
    #[serde(default)]
    pub scratch: Table<TensorText>,
    #[serde(default)]
    pub init: Table<Written>,
    #[serde(default)]
    pub in_place: Table<Name>,
    #[serde(default)]
    pub compare: Table<RuleSpec>,
    pub launch: Option<Spanned<Vec<LaunchSpec>>>,
    pub repeat: Option<Spanned<u64>>,
    #[serde(default)]
    pub ctype: IndexMap<DType, Name>,
    pub python: Option<Name>,
    pub call: Option<Name>,
    pub setup: Option<Name>,
    pub context: Option<Name>,
    pub cpu: Option<Spanned<CpuSpec>>,
    #[serde(default)]
    pub backward: Vec<Name>,
    #[serde(default)]
    pub uses: Vec<Name>,
    #[serde(default)]
    pub separable: Vec<Name>,
    pub gradient_dtypes: Option<Spanned<Vec<DType>>>,
    pub valid_if_cpu: Option<Spanned<bool>>,
    pub refuses: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    pub sliding: Table<SlidingSpec>,
}

impl TargetSpec {
    pub const MAX_BYTES: u64 = 1 << 20;

    pub fn from_toml(name: &str, path: Option<PathBuf>, source: Source) -> Result<Self> {
        let spec = source.parse_toml()?;
        Ok(Self { origin: Origin { name: name.into(), path, source: Arc::new(source) }, ..spec })
    }

    /// From the same keys as values in memory.
    pub fn from_tree(name: &str, tree: serde_json::Value) -> Result<Self> {
        let spec = Self::deserialize(tree::Tree(tree)).map_err(|cause| Error::input(cause).about(name))?;
        Ok(Self { origin: Origin { name: name.into(), path: None, source: Arc::new(Source::new(name, "")) }, ..spec })
    }

    /// Whether its `call` is C++.
    pub(super) fn is_launcher(&self) -> bool {
        self.source.is_some() && self.call.is_some() && self.python.is_none()
    }

    pub(super) fn refuses(&self, source: &Source) -> Result<Option<Vec<String>>> {
        match &self.refuses {
            Some(all) if all.get_ref().iter().any(|text| text.trim().is_empty()) => {
                Err(source.error(all.span(), "an empty message would accept every error"))
            }
            all => Ok(all.as_ref().map(|all| all.get_ref().clone())),
        }
    }

    /// Where the first key stands that needs `python` or `call`.
    pub(super) fn python_key(&self) -> Option<Range<usize>> {
        self.python_only_key().or(self
            .cpu
            .iter()
            .map(Spanned::span)
            .chain(self.refuses.iter().map(Spanned::span))
            .next())
    }

    /// The same for a key that only a Python target may have.
    pub(super) fn python_only_key(&self) -> Option<Range<usize>> {
        let names =
            self.context.iter().chain(&self.setup).chain(&self.backward).chain(&self.uses).chain(&self.separable);
        let others = self.valid_if_cpu.iter().map(Spanned::span).chain(self.gradient_dtypes.iter().map(Spanned::span));
        names.chain(self.sliding.keys()).map(Name::span).chain(others).next()
    }

    /// The same for kernels.
    pub(super) fn kernel_key(&self) -> Option<Range<usize>> {
        let names = self.source.iter().chain(&self.error_flag).chain(self.init.keys()).chain(self.in_place.keys());
        let others = self.launch.iter().map(Spanned::span).chain(self.align.iter().map(Spanned::span));
        names.map(Name::span).chain(others).next()
    }
}
