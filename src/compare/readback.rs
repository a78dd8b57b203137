//! Reading what a kernel wrote.

use std::ops::Range;

use super::windows;
use crate::error::Result;
use crate::target::Plan;
use crate::tensor::DType;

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
}

impl dyn Readback + '_ {
    /// Shows `visit` the bits of a buffer's first `len` elements, and whether each is unknown.
    /// Returns whether it always asked to go on.
    pub fn each(
        &mut self,
        buffer: usize,
        dtype: DType,
        len: u64,
        mut visit: impl FnMut(u64, bool) -> bool,
    ) -> Result<bool> {
        let mut goes_on = true;
        self.stream(buffer, &windows::split(0..len, 1), &mut |Chunk { range, bytes, unknown }| {
            goes_on = (0..range.count()).all(|i| visit(dtype.load(bytes, i), unknown.get(i) == Some(&true)));
            goes_on
        })?;
        Ok(goes_on)
    }

    /// The bits of a buffer's first `len` elements, unless one of them is unknown.
    pub fn bits(&mut self, buffer: usize, dtype: DType, len: u64) -> Result<Option<Vec<u64>>> {
        let mut all = Vec::new();
        let known = self.each(buffer, dtype, len, |bits, unknown| {
            all.push(bits);
            !unknown
        })?;
        Ok(known.then_some(all))
    }
}

/// The first `len` elements of an integer buffer, unless one of them is unknown.
pub fn read_ints(device: &mut dyn Readback, plan: &Plan, buffer: usize, len: u64) -> Result<Option<Vec<i64>>> {
    let tensor = &plan.buffers[buffer].tensor;
    let bits = device.bits(buffer, tensor.dtype, len.min(tensor.layout.numel()))?;
    Ok(bits.map(|all| all.into_iter().map(|bits| tensor.dtype.decode_int(bits)).collect()))
}

/// A run's writable buffers, copied to the host.
pub struct Copied<'a> {
    pub plan: &'a Plan,
    /// For each buffer, its memory from the first element to the last.
    pub written: &'a [Vec<u8>],
}

impl Readback for Copied<'_> {
    fn stream(&mut self, buffer: usize, windows: &[Range<u64>], visit: &mut dyn FnMut(Chunk) -> bool) -> Result<()> {
        let (tensor, memory) = (&self.plan.buffers[buffer].tensor, &self.written[buffer]);
        let size = tensor.dtype.size();
        let stored = |start: u64, end: u64| &memory[(start * size) as usize..(end * size) as usize];
        for window in windows {
            let mut gathered = Vec::new();
            let bytes = if tensor.layout.is_row_major() {
                stored(window.start, window.end)
            } else {
                let offsets = window.clone().map(|flat| tensor.layout.offset_of_flat(flat));
                offsets.for_each(|offset| gathered.extend(stored(offset, offset + 1)));
                &gathered
            };
            if !visit(Chunk { range: window.clone(), bytes, unknown: &[] }) {
                break;
            }
        }
        Ok(())
    }
}
