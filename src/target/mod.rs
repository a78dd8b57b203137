//! What is tested. Every target starts as a [`TargetSpec`], which is checked into a [`Manifest`] and,
//! for kernels, joined with its PTX.

pub mod compile_commands;
mod constants;
mod cuda_code;
mod find;
pub mod init;
mod instances;
#[path = "../../kernels/mod.rs"]
pub mod kernels;
pub mod launcher;
pub mod learnt;
pub mod manifest;
pub mod nvcc;
mod plan;
pub mod ptx;
mod ptx_cache;
pub mod ptxas;
pub mod recorded;
pub mod registers;
pub mod signature;
mod spec;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::case::Case;
use crate::model::error::{Error, Result, Source};
use crate::model::op::{Schema, TensorDecl};
use crate::model::verdict::Failure;
use launcher::Host;
use learnt::{Learner, Learnt};
use manifest::{Manifest, Profile};
use ptx::Module;

pub use constants::Constants;
pub use cuda_code::CudaCode;
pub use find::{built_in, find, find_all, find_one, find_stored, is_code, is_ptx, project_root, read_code};
pub use plan::{Buffer, Call, Packed, Plan, distance_from, says_past_the_end, says_wrapped};
pub use spec::{Observed, TargetSpec};

/// What turns a user's files into something that runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tools {
    /// The GPU's compute capability, as in 90.
    pub capability: Option<u32>,
    /// The interpreter that `--python` names.
    pub python: Option<PathBuf>,
    /// The file that `--reference` names: the problem that a KernelBench solution is for.
    pub problem: Option<PathBuf>,
    #[serde(skip)]
    pub learner: Option<Learner>,
}

impl Tools {
    /// The one that `--python` names, or else the active environment's.
    pub fn interpreter(&self) -> &Path {
        self.python.as_deref().unwrap_or(Path::new("python3"))
    }
}

/// The texts of a target that has PTX. A worker rebuilds it from these, so that an edit in mid-campaign
/// changes nothing.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    name: String,
    path: Option<PathBuf>,
    manifest: Source,
    ptx: Source,
    observed: Observed,
}

impl Snapshot {
    pub fn of(target: &Target) -> Result<Self> {
        let (origin, ptx) = (target.spec.origin.clone(), target.cuda_code()?.ptx.clone());
        let (manifest, observed) = (Arc::unwrap_or_clone(origin.source), target.spec.observed.clone());
        Ok(Self { name: origin.name, path: origin.path, manifest, ptx, observed })
    }

    pub fn load(self) -> Result<Target> {
        let spec = TargetSpec::from_toml(&self.name, self.path, self.manifest)?;
        Target::new(TargetSpec { observed: self.observed, ..spec }, Some(self.ptx))
    }
}

#[derive(Debug)]
pub struct Target {
    pub spec: TargetSpec,
    pub manifest: Arc<Manifest>,
    /// What its launches run. A Python target brings its own kernels.
    pub cuda: Option<CudaCode>,
    /// A launcher's program.
    pub host: Option<Host>,
}

impl Target {
    /// `ptx` is what the spec's `source` compiles to, if it has one.
    pub fn new(spec: TargetSpec, ptx: Option<Source>) -> Result<Self> {
        let mut manifest = Manifest::new(&spec)?;
        let host = ptx.as_ref().filter(|_| manifest.launcher.is_some()).and_then(|ptx| Host::of(&ptx.text));
        host.iter().flat_map(|host| &host.limits).for_each(|&(var, most)| manifest.limit_var(var, i64::MIN..=most));
        let manifest = Arc::new(manifest);
        let cuda = ptx.map(|ptx| CudaCode::new(ptx, &manifest, spec.origin.folder())).transpose()?;
        Ok(Self { spec, manifest, cuda, host })
    }

    pub fn name(&self) -> &str {
        &self.spec.origin.name
    }

    pub fn schema(&self) -> &Schema {
        self.manifest.schema()
    }

    pub fn profile(&self) -> &Profile {
        &self.manifest.profile
    }

    pub fn is_built_in(&self) -> bool {
        self.spec.origin.path.is_none()
    }

    /// Its PTX, for a device that can run nothing else.
    pub fn cuda_code(&self) -> Result<&CudaCode> {
        self.cuda.as_ref().ok_or_else(|| Error::harness(format!("{} has no PTX", self.name())))
    }

    /// A path that the spec gives.
    pub fn beside(&self, file: &str) -> PathBuf {
        self.spec.origin.folder().unwrap_or(Path::new("")).join(file)
    }

    /// How the manifest narrows its op.
    pub fn limits(&self) -> Vec<String> {
        let own = self.schema().requires[self.manifest.op_requires..].iter().map(ToString::to_string);
        own.chain(self.manifest.cast_limits.iter().cloned()).collect()
    }

    /// Whether one of the case's buffers really holds more than 2^31 elements.
    pub fn is_huge(&self, case: &Case) -> bool {
        self.largest_buffer(case) > 1 << 31
    }

    /// The most elements that one of the case's buffers really holds.
    pub fn largest_buffer(&self, case: &Case) -> u64 {
        let schema = self.schema();
        let Ok(sizes) = schema.measure(&self.manifest.vars_of(case), case.dtype, &[]) else { return 0 };
        let held =
            |decl: &TensorDecl| case.tensors.get(&decl.name).map_or(sizes.numel(decl), |tensor| tensor.layout.stored());
        let is_used = |index: &usize| self.manifest.passes(*index) || self.manifest.workspaces.contains(index);
        (0..schema.tensors.len()).filter(is_used).map(|index| held(&schema.tensors[index])).max().unwrap_or(0)
    }

    /// The Python files that a case of it runs.
    pub fn python_files(&self) -> impl Iterator<Item = &str> {
        self.manifest.python_functions().map(|function| function.file.as_str())
    }

    /// The text of the line at which a failure happened, if it has a place. It is empty without the source.
    pub fn line_of(&self, failure: &Failure) -> Option<String> {
        let site = failure.sites.first()?;
        let text = self.source_text(&site.file).unwrap_or_default();
        let line = (site.line as usize).checked_sub(1).and_then(|index| text.lines().nth(index));
        Some(line.unwrap_or_default().trim().chars().take(240).collect())
    }

    /// The text of one of its sources. A case file may name any file, and must not get another one quoted.
    pub fn source_text(&self, file: &str) -> Option<String> {
        if let Some(cuda) = self.cuda.as_ref().filter(|cuda| file == cuda.module.name) {
            return Some(cuda.ptx.text.clone());
        }
        let is_own =
            self.python_files().any(|own| own == file) || self.cuda.as_ref().is_some_and(|cuda| cuda.has_source(file));
        // A Python target's kernels may be in any module that it imports.
        if !(is_own || self.manifest.callable.is_some() && file.ends_with(".py")) {
            return None;
        }
        let text = match self.spec.origin.folder() {
            None => kernels::source(file)?.into(),
            Some(folder) => Source::read(&folder.join(file), Module::MAX_BYTES).ok()?.text,
        };
        (is_own || text.contains("triton.jit")).then_some(text)
    }

    /// Where that file is, from the project's root.
    pub fn source_path(&self, file: &str) -> String {
        let full = self.spec.origin.folder().and_then(|folder| folder.join(file).canonicalize().ok());
        full.map_or(file.into(), |full| full.strip_prefix(project_root()).unwrap_or(&full).display().to_string())
    }
}
