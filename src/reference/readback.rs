//! Reading what a target wrote, wherever that is.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Extremes, Finished, Fold, sampling};
use crate::model::error::Result;
use crate::model::process::Process;
use crate::model::tensor::DType;
use crate::target::Plan;

/// Elements of an output, in row-major order.
pub struct Chunk<'a> {
    pub range: Range<u64>,
    pub bytes: &'a [u8],
    /// For each element, whether the device cannot say what it holds. Empty if it can for all.
    pub unknown: &'a [bool],
}

/// The buffers of a finished run.
pub trait Readback {
    /// The row-major ranges of a buffer that are worth reading, if most of it is unknown.
    fn known(&self, _buffer: usize) -> Option<Vec<Range<u64>>> {
        None
    }

    /// Shows `visit` each window in turn, until it returns false.
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()>;

    /// The bytes of a block of a buffer in row-major order, if the device has a quicker way than by windows.
    fn read_block(&mut self, _buffer: usize, _block: &[Range<u64>]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// `None` if the device cannot say what some element holds.
    fn extremes(&mut self, buffer: usize, fold: Fold) -> Result<Option<Extremes>> {
        fold.on_host(self, buffer)
    }

    /// The shape that the target gave an output which may have any.
    fn shape(&mut self, _buffer: usize) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }

    /// The Python process that ran the case, if one did. It can run a reference too.
    fn process(&mut self) -> Option<&mut dyn Process> {
        None
    }
}

/// The first elements of a buffer, in row-major order.
pub struct Elements {
    pub dtype: DType,
    pub bytes: Vec<u8>,
    /// One for each element.
    pub unknown: Vec<bool>,
}

impl Elements {
    /// `None` if one is unknown.
    pub fn bits(&self) -> Option<Vec<u64>> {
        (!self.unknown.contains(&true))
            .then(|| (0..self.unknown.len()).map(|at| self.dtype.load(&self.bytes, at)).collect())
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        Some(self.bits()?.into_iter().map(|bits| self.dtype.decode_int(bits)).collect())
    }
}

impl dyn Readback + '_ {
    /// Up to `len` elements from the start of a buffer.
    pub fn read(&mut self, plan: &Plan, buffer: usize, len: u64) -> Result<Elements> {
        let tensor = &plan.buffers[buffer].tensor;
        self.read_runs(buffer, tensor.dtype, std::slice::from_ref(&(0..len.min(tensor.layout.numel()))))
    }

    pub(super) fn read_runs(&mut self, buffer: usize, dtype: DType, runs: &[Range<u64>]) -> Result<Elements> {
        let mut all = Elements { dtype, bytes: Vec::new(), unknown: Vec::new() };
        let windows: Vec<_> = runs.iter().flat_map(|run| sampling::split(run.clone(), 1)).collect();
        self.stream(buffer, &windows, &mut |chunk| {
            all.bytes.extend(chunk.bytes);
            all.unknown.extend(chunk.unknown);
            all.unknown.resize(all.bytes.len() / dtype.size() as usize, false);
            true
        })?;
        Ok(all)
    }
}

/// The row-major runs that make up a block of a tensor of this shape.
pub(super) fn runs_of(block: &[Range<u64>], shape: &[u64]) -> Vec<Range<u64>> {
    let is_whole = |axis: &usize| block[*axis] == (0..shape[*axis]);
    let whole_axes = (0..shape.len()).rev().take_while(is_whole).count();
    let inner: u64 = shape[shape.len() - whole_axes..].iter().product();
    let Some((last, outer)) = block[..shape.len() - whole_axes].split_last() else {
        return std::iter::once(0..inner).collect();
    };
    let mut lines = vec![0];
    for (range, extent) in outer.iter().zip(shape) {
        lines = lines.into_iter().flat_map(|line: u64| range.clone().map(move |at| line * extent + at)).collect();
    }
    let run =
        |line: u64| (line * shape[outer.len()] + last.start) * inner..(line * shape[outer.len()] + last.end) * inner;
    lines.into_iter().map(run).collect()
}

/// Whole buffers on the host, each with the size of an element and its bytes in row-major order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Downloaded(Vec<Option<(u64, Vec<u8>)>>);

impl Downloaded {
    /// The most elements in a case whose outputs are downloaded for a reference that needs them whole.
    pub const MAX_ELEMENTS: u64 = 1 << 18;

    /// A run's compared outputs. `None` if the case is too large, or if some of it is unknown.
    pub fn outputs_of(run: &Finished, device: &mut dyn Readback) -> Result<Option<Self>> {
        if run.case.tensors.values().map(|tensor| tensor.layout.numel()).sum::<u64>() > Self::MAX_ELEMENTS {
            return Ok(None);
        }
        let mut all = Self::default();
        for (index, ..) in run.outputs() {
            let elements = device.read(run.plan, index, u64::MAX)?;
            if elements.unknown.contains(&true) {
                return Ok(None);
            }
            all.insert(index, elements.dtype, elements.bytes);
        }
        Ok(Some(all))
    }

    /// `written` has each buffer's memory from its first element to its last, or nothing.
    pub fn from_memory(plan: &Plan, written: Vec<Vec<u8>>) -> Self {
        let in_order = |(buffer, memory): (&crate::target::Buffer, Vec<u8>)| {
            let (layout, size) = (&buffer.tensor.layout, buffer.tensor.dtype.size());
            if layout.is_row_major() || memory.is_empty() {
                return Some((size, memory));
            }
            let element = |flat| &memory[(layout.offset_of_flat(flat) * size) as usize..][..size as usize];
            Some((size, (0..layout.numel()).flat_map(element).copied().collect()))
        };
        Self(plan.buffers.iter().zip(written).map(in_order).collect())
    }

    pub fn insert(&mut self, buffer: usize, dtype: DType, bytes: Vec<u8>) {
        self.0.resize(self.0.len().max(buffer + 1), None);
        self.0[buffer] = Some((dtype.size(), bytes));
    }

    pub fn has(&self, buffer: usize) -> bool {
        self.0.get(buffer).is_some_and(Option::is_some)
    }
}

impl Readback for Downloaded {
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        let Some(Some((size, bytes))) = self.0.get(buffer) else { return Ok(()) };
        windows.iter().all(|window| {
            let bytes = &bytes[(window.start * size) as usize..(window.end * size) as usize];
            visit(Chunk { range: window.clone(), bytes, unknown: &[] })
        });
        Ok(())
    }
}
