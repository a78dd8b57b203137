//! A case turned into buffers and launches, with every formula evaluated. Devices run these.

use super::Target;
use crate::model::case::{Case, Placement};
use crate::model::error::{Error, Result, grouped};
use crate::model::formula::Formula;
use crate::model::op::{Role, Sizes};
use crate::model::tensor::{DType, Fill, Layout, Poison, Tensor};
use crate::model::verdict::{Failure, Kind};
use crate::target::manifest::{Arg, Init, Launch, Refusal};
use crate::target::ptx::Function;

#[derive(Debug, Default)]
pub struct Plan {
    /// One for each tensor of the schema, then the launches' device arrays or what a launcher allocates.
    pub buffers: Vec<Buffer>,
    pub calls: Vec<Call>,
    pub placement: Placement,
    pub align: u64,
    pub work: u64,
    pub sizes: Sizes,
    /// A kernel may reach a buffer through a pointer in another.
    pub has_stored_pointers: bool,
    /// The buffers whose values nobody has computed. Only the emulator takes those.
    pub unknown: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    pub role: Role,
    /// Its fill is what it holds at the start. Without one, that is poison.
    pub tensor: Tensor,
    /// Eight bytes of its poison.
    pub poison: u64,
}

#[derive(Debug)]
pub struct Call {
    /// Positions in the manifest's launches, and in the module's functions.
    pub launch: usize,
    pub entry: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub shared_opt_in: bool,
    /// Its blocks run at once, and may meet at a barrier for the whole grid.
    pub cooperative: bool,
    pub args: Vec<Packed>,
}

/// An argument's bytes, and where in them the addresses of buffers are added.
#[derive(Debug, Default)]
pub struct Packed {
    pub bytes: Vec<u8>,
    pub pointers: Vec<(usize, usize)>,
}

impl Packed {
    pub fn resolve(&self, address_of: impl Fn(usize) -> u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &(at, buffer) in &self.pointers {
            let address = address_of(buffer).wrapping_add(DType::U64.load(&bytes[at..], 0));
            bytes[at..at + 8].copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}

/// Where `len` bytes at `offset` lie, in words, when they are not all within `bytes`.
pub fn distance_from(offset: i64, len: u64, bytes: u64) -> String {
    let distance = |bytes: u64| match bytes {
        1 => "1 byte".into(),
        0..16384 => format!("{bytes} bytes"),
        _ => bytesize::ByteSize(bytes).to_string(),
    };
    match u64::try_from(offset) {
        Err(_) => format!("{} before its start", distance(offset.unsigned_abs())),
        Ok(offset) if offset > bytes => format!("{} past its end", distance(offset - bytes)),
        Ok(offset) if offset == bytes => "just past its end".into(),
        Ok(offset) => format!("reaching {} past its end", distance(offset + len - bytes)),
    }
}

/// Whether a message with those words tells of an offset as far below 0 as one that has wrapped at 32 bits.
pub fn says_wrapped(message: &str) -> bool {
    message.contains("GiB before its start")
}

pub fn says_past_the_end(message: &str) -> bool {
    message.contains("past its end")
}

impl Buffer {
    pub fn is_writable(&self) -> bool {
        self.role != Role::Input
    }

    /// A write that starts `at` bytes from the first element and hits none.
    pub fn stray_write(&self, at: i64) -> Failure {
        let (name, size) = (&self.name, self.tensor.dtype.size());
        let place = match u64::try_from(at) {
            Ok(at) if at < self.tensor.bytes() => {
                format!("in a gap between its strides, at offset {}", grouped(at / size))
            }
            _ => distance_from(at, size, self.tensor.bytes()),
        };
        Failure::new(Kind::OutOfBounds, format!("out-of-bounds write of `{name}`, {place}")).of(name)
    }

    pub fn modified(&self, offset: u64) -> Failure {
        let index = self.tensor.layout.index_at(offset).unwrap_or_default();
        Failure::new(Kind::InputModified, format!("the kernel changed its input `{}`{index:?}", self.name))
            .of(&self.name)
    }
}

impl Call {
    const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];

    pub fn blocks(&self) -> u64 {
        self.grid.iter().fold(1, |all: u64, &n| all.saturating_mul(n.into()))
    }

    pub fn threads(&self) -> u64 {
        self.block.iter().fold(1, |all: u64, &n| all.saturating_mul(n.into()))
    }

    /// Which of the limits that all current GPUs share this launch breaks, if any.
    pub fn violation(&self, kernel: &Function, static_shared: u64) -> Option<String> {
        for (what, extents, limits) in [("grid", self.grid, Self::MAX_GRID), ("block", self.block, Self::MAX_BLOCK)] {
            if let Some(axis) = (0..3).find(|&axis| !(1..=limits[axis]).contains(&extents[axis])) {
                let (name, extent, limit) = (["x", "y", "z"][axis], grouped(extents[axis]), grouped(limits[axis]));
                return Some(format!("{what}.{name} is {extent}, and must be from 1 to {limit}"));
            }
        }
        let (threads, max_threads) = (self.threads(), kernel.max_threads.unwrap_or(1024).min(1024));
        // With the opt-in the limit varies by GPU. This is the H100's, the highest.
        let (shared, max_shared) = (static_shared + u64::from(self.shared), if self.shared_opt_in { 227 } else { 48 });
        if threads > max_threads {
            Some(format!("a block has {threads} threads, and the limit is {max_threads}"))
        } else if let Some(required) = kernel.required_block.filter(|required| *required != self.block) {
            Some(format!("the block is {:?}, and the kernel requires {required:?}", self.block))
        } else {
            (shared > max_shared << 10).then(|| {
                format!("a block needs {} bytes of shared memory, and the limit is {max_shared} KiB", grouped(shared))
            })
        }
    }

    pub fn rejected(kernel: &Function, why: &str) -> Failure {
        let name = kernel.demangled();
        let failure = Failure::new(Kind::Launch, format!("the launch of `{name}` is rejected: {why}"));
        Failure { kernel: Some(name), ..failure }
    }
}

impl Plan {
    pub fn bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.tensor.bytes()).sum()
    }

    pub fn add_buffer(&mut self, name: String, role: Role, tensor: Tensor) -> usize {
        let writable = role != Role::Input;
        let tag = 1 + self.buffers.iter().filter(|buffer| buffer.is_writable() == writable).count();
        let poison = Poison::word(self.placement.poison.pattern(writable, tag), tensor.dtype);
        self.buffers.push(Buffer { name, role, tensor, poison });
        self.buffers.len() - 1
    }

    /// How far past an aligned address a buffer's first element lies, in bytes.
    pub fn misalignment(&self, buffer: &Buffer) -> (u64, u64) {
        let size = buffer.tensor.dtype.size();
        let align = self.align.max(size);
        (buffer.tensor.layout.offset * size % align, align)
    }

    fn pack(&mut self, arg: &Arg, of_case: DType, sizes: &Sizes, into: &mut Packed) -> Result<()> {
        let (size, align) = arg.footprint(of_case);
        let start = into.bytes.len().next_multiple_of(align as usize);
        into.bytes.resize(start, 0);
        match arg {
            Arg::Null => {}
            Arg::Pointer(buffer) => into.pointers.push((start, *buffer)),
            Arg::Scalar(dtype, formula) => into.bytes.extend(formula.value(&sizes.0)?.bits(*dtype).to_le_bytes()),
            Arg::Element(formula) => into.bytes.extend(formula.value(&sizes.0)?.bits(of_case).to_le_bytes()),
            Arg::Struct(fields) => fields.iter().try_for_each(|field| self.pack(field, of_case, sizes, into))?,
            Arg::Array(dtype, items) => {
                let mut array = Packed::default();
                items.iter().try_for_each(|item| self.pack(item, of_case, sizes, &mut array))?;
                let bits = (0..items.len()).map(|i| dtype.load(&array.bytes, i)).collect();
                let tensor = Tensor::new(*dtype, dense(&[items.len() as u64])?, Some(Fill::literal(*dtype, bits)));
                into.pointers.push((start, self.add_buffer("argument array".into(), Role::Input, tensor)));
            }
        }
        into.bytes.resize(start + size as usize, 0);
        Ok(())
    }

    fn add_call(
        &mut self,
        (number, launch): (usize, &Launch),
        entry: usize,
        dtype: DType,
        sizes: &Sizes,
    ) -> Result<()> {
        // These wrap to 32 bits, as the fields of a `dim3` do.
        let word =
            |formula: Option<&Formula>, default| formula.map_or(Ok(default), |f| f.int(&sizes.0).map(|n| n as u32));
        let triple = |axes: &[Formula]| Ok([word(axes.first(), 1)?, word(axes.get(1), 1)?, word(axes.get(2), 1)?]);
        let (grid, block, shared) = (triple(&launch.grid)?, triple(&launch.block)?, word(launch.shared.as_ref(), 0)?);
        let mut args = Vec::new();
        for arg in &launch.args {
            let mut packed = Packed::default();
            self.pack(arg, dtype, sizes, &mut packed)?;
            args.push(packed);
        }
        let Launch { shared_opt_in, cooperative, .. } = *launch;
        self.calls.push(Call { launch: number, entry, grid, block, shared, shared_opt_in, cooperative, args });
        Ok(())
    }
}

fn dense(shape: &[u64]) -> Result<Layout> {
    Layout::contiguous(shape).ok_or_else(|| Error::harness("a measured shape has no layout"))
}

impl Target {
    /// A case that is not admitted is an error.
    pub fn admit_and_plan(&self, case: &Case) -> Result<Plan> {
        self.plan(case, &self.manifest.admit(case).map_err(Refusal::into_error)?)
    }

    /// `sizes` come from admitting `case`.
    pub fn plan(&self, case: &Case, sizes: &Sizes) -> Result<Plan> {
        let (manifest, schema) = (&self.manifest, self.schema());
        let (placement, align) = (case.placement, manifest.promise.align);
        let mut plan = Plan { placement, align, work: schema.work(sizes)?, sizes: sizes.clone(), ..Plan::default() };
        for (index, (decl, init)) in schema.tensors.iter().zip(&manifest.init).enumerate() {
            let dtype: DType = decl.dtype(case.dtype);
            let mut tensor = match (init, case.tensors.get(&decl.name)) {
                // What no launch is given takes no memory, and is not compared.
                _ if !manifest.passes(index) => Tensor::new(dtype, dense(&[0])?, None),
                (Init::InPlace(input), _) => case.tensors[&schema.tensors[*input].name].clone(),
                (_, Some(tensor)) => tensor.clone(),
                (_, None) => Tensor::new(dtype, dense(&sizes.shape(decl))?, None),
            };
            if let Init::Value(value) = init {
                tensor.fill = Some(Fill::literal(dtype, vec![value.value(&sizes.0)?.bits(dtype)]));
            }
            // To a device that runs kernels, an input that may change is scratch that starts with a fill.
            let may_change = manifest.mutated.contains(&index) && manifest.callable.is_none();
            let buffer = plan.add_buffer(decl.name.clone(), if may_change { Role::Scratch } else { decl.role }, tensor);
            if self.profile().allocates && decl.role != Role::Input {
                // The guard allocator cannot tell one output from another.
                plan.buffers[buffer].poison = Poison::word(placement.poison.pattern(true, 1), dtype);
            }
        }
        let entries = self.cuda.iter().flat_map(|cuda| cuda.entries_for(case.dtype));
        for ((number, launch), &entry) in manifest.launches.iter().enumerate().zip(entries) {
            if launch.when.as_ref().map_or(Ok(true), |when| when.holds(&sizes.0))? {
                plan.add_call((number, launch), entry, case.dtype, sizes)?;
            }
        }
        Ok(plan)
    }
}
