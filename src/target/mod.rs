//! A target: a manifest together with the PTX that it launches.

mod find;
pub mod nvcc;
mod plan;
pub mod signature;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::error::{Result, Source};
use crate::kernels;
use crate::manifest::Manifest;
use crate::op::TensorDecl;
use crate::ptx::{Module, Operand};
use crate::python;
use crate::space::Space;
use crate::tensor::DType;

pub use find::{built_in, find, find_all, find_one, find_stored, is_code, is_ptx, project_root, read_code};
pub use plan::{Buffer, Call, Packed, Plan, distance_from};

/// What turns a user's files into something that runs.
#[derive(Clone, Debug, Default)]
pub struct Tools {
    /// The GPU's compute capability, as in 90.
    pub capability: Option<u32>,
    /// The interpreter that `--python` names.
    pub python: Option<PathBuf>,
}

/// All that a worker needs to rebuild a target, so that an edit in mid-campaign changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub name: String,
    /// The manifest's path; `None` for a built-in.
    pub path: Option<PathBuf>,
    pub manifest: Source,
    /// Empty for a Python target.
    pub ptx: Source,
    /// The interpreter that `--python` names.
    pub python: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Target {
    pub bundle: Bundle,
    pub space: Space,
    pub module: Module,
    pub python: Option<python::Reference>,
    /// For each promised dtype and each launch, a position in the module's functions.
    entries: Vec<Vec<usize>>,
}

impl Target {
    pub fn new(bundle: Bundle) -> Result<Self> {
        let manifest = Manifest::parse(bundle.manifest.clone(), kernels::op)?;
        let module = if manifest.callable.is_some() { Module::default() } else { Module::parse(&bundle.ptx)? };
        let entries = signature::bind(&manifest, &module)?;
        let bodies = entries.iter().flatten().filter_map(|&entry| module.functions[entry].body.as_ref());
        let compared = bodies.flatten().filter(|instruction| instruction.opcode == "setp");
        let constants = compared.flat_map(|instruction| &instruction.operands).filter_map(|operand| match operand {
            Operand::Int(value) => Some(*value as f64),
            Operand::F32(bits) => Some(f32::from_bits(*bits).into()),
            Operand::F64(bits) => Some(f64::from_bits(*bits)),
            _ => None,
        });
        let folder = bundle.path.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let serve = |function| python::Reference::new(function, folder, manifest.source.clone(), bundle.python.clone());
        let python = manifest.op.python.clone().map(serve).transpose()?;
        let space = Space::new(manifest, constants.collect())?;
        Ok(Self { bundle, space, module, python, entries })
    }

    pub fn name(&self) -> &str {
        &self.bundle.name
    }

    pub fn manifest(&self) -> &Manifest {
        &self.space.manifest
    }

    pub fn is_python(&self) -> bool {
        self.manifest().callable.is_some()
    }

    /// One of PyTorch's own ops, as opposed to a user's callable.
    pub fn is_stock(&self) -> bool {
        self.is_python() && self.bundle.path.is_none()
    }

    /// A path that the manifest gives.
    pub fn beside(&self, file: &str) -> PathBuf {
        self.folder().unwrap_or(Path::new("")).join(file)
    }

    /// How the manifest narrows its op.
    pub fn limits(&self) -> Vec<String> {
        let manifest = self.manifest();
        let own = self.space.schema().requires[manifest.op_requires..].iter().map(ToString::to_string);
        own.chain(manifest.cast_limits.iter().cloned()).collect()
    }

    /// The most elements that one of the case's buffers really holds.
    pub fn largest_buffer(&self, case: &Case) -> u64 {
        let schema = self.space.schema();
        let Ok(sizes) = schema.measure(&self.space.vars_of(case), case.dtype, &[]) else { return 0 };
        let held =
            |decl: &TensorDecl| case.tensors.get(&decl.name).map_or(sizes.numel(decl), |tensor| tensor.layout.stored());
        let passed = schema.tensors.iter().enumerate().filter(|(index, _)| self.manifest().passes(*index));
        passed.map(|(_, decl)| held(decl)).max().unwrap_or(0)
    }

    /// The kernels that it launches, as positions in the module's functions.
    pub fn entries(&self) -> impl Iterator<Item = usize> + use<> {
        self.entries.iter().flatten().copied().collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    /// The same, each with a dtype that it is launched for.
    pub fn launched(&self) -> impl Iterator<Item = (DType, usize)> {
        let by_dtype = self.manifest().promise.dtypes.iter().zip(&self.entries);
        by_dtype.flat_map(|(&dtype, entries)| entries.iter().map(move |&entry| (dtype, entry)))
    }

    /// The folder that the manifest's paths start from.
    fn folder(&self) -> Option<&Path> {
        self.bundle.path.as_deref()?.parent()
    }

    /// How findings name a file that the PTX's line information mentions.
    pub fn source_name(&self, recorded: &str) -> String {
        let recorded = Path::new(recorded);
        let short = match self.folder() {
            None => recorded.file_name().map(Path::new),
            Some(folder) => folder.join(".").canonicalize().ok().and_then(|folder| recorded.strip_prefix(folder).ok()),
        };
        short.unwrap_or(recorded).display().to_string()
    }

    /// The text of a file that a finding points at.
    pub fn source_text(&self, file: &str) -> Option<String> {
        Some(match self.folder() {
            _ if file == self.module.name => self.bundle.ptx.text.clone(),
            None => kernels::source(file)?.into(),
            Some(folder) => Source::read(&folder.join(file), Module::MAX_BYTES).ok()?.text,
        })
    }

    /// Where that file is, from the project's root.
    pub fn source_path(&self, file: &str) -> String {
        let full = self.folder().and_then(|folder| folder.join(file).canonicalize().ok());
        full.map_or(file.into(), |full| full.strip_prefix(project_root()).unwrap_or(&full).display().to_string())
    }

    /// The file and line at which the last kernel starts.
    pub fn first_line(&self, dtype: DType) -> Option<(String, u32)> {
        let entry = *self.entries[self.manifest().promise.dtypes.iter().position(|&own| own == dtype)?].last()?;
        let mut body = self.module.functions[entry].body.iter().flatten();
        body.find_map(|instruction| self.module.source_of(instruction))
            .map(|(file, line)| (self.source_name(file), line))
    }
}
