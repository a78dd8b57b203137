//! Strides and offsets, within what the target promises.

use super::Draw;
use crate::error::{Error, Result};
use crate::manifest::Layouts;
use crate::op::Sizes;
use crate::space::Space;
use crate::tensor::{DType, Layout, Style};

pub(super) fn can_slice(space: &Space) -> bool {
    space.manifest.promise.layouts.iter().any(|layouts| !layouts.sliced.is_empty())
}

/// One layout for each input and output. `far` asks for an element near that storage offset.
pub(super) fn choose(
    space: &Space,
    vars: &[i64],
    dtype: DType,
    sizes: &Sizes,
    far: Option<u64>,
    max_memory: u64,
    draw: &mut Draw,
) -> Result<Vec<Layout>> {
    let schema = space.schema();
    let contiguous = schema.operands().map(|decl| Layout::contiguous(&sizes.shape(decl)));
    let mut layouts: Vec<Layout> =
        contiguous.collect::<Option<_>>().ok_or_else(|| Error::harness("a measured shape has no layout"))?;
    // Keeps a style only if the constraints and the memory limit still hold with it.
    let restyle = |layouts: &mut Vec<Layout>, index: usize, style: Style| {
        let Some(new) = style.layout(&layouts[index].shape) else { return };
        let old = std::mem::replace(&mut layouts[index], new);
        let sizes = space.sizes(vars, dtype, &layouts.iter().collect::<Vec<_>>());
        if !sizes.is_ok_and(|sizes| schema.bytes(&sizes) <= max_memory) {
            layouts[index] = old;
        }
    };
    let promised = &space.manifest.promise.layouts;
    if draw.one_in(2) {
        for (index, allowed) in promised.iter().enumerate() {
            if allowed.names().next().is_some() && !draw.one_in(3) {
                let style = style(allowed, &layouts[index], draw);
                restyle(&mut layouts, index, style);
            }
        }
    }
    let axes =
        promised.iter().enumerate().flat_map(|(index, allowed)| allowed.sliced.iter().map(move |&axis| (index, axis)));
    let long: Vec<(usize, usize)> = axes.filter(|&(index, axis)| layouts[index].shape[axis] > 1).collect();
    if let Some(far) = far.filter(|_| !long.is_empty()) {
        let (index, axis) = draw.pick(&long);
        let mut style = Style { offset: layouts[index].offset, ..Style::contiguous(layouts[index].shape.len()) };
        // The offset of the last element is in proportion to the gap, so measure one unit of it.
        let mut last_at = |gap| {
            style.gaps[axis] = Some(gap);
            style.layout(&layouts[index].shape).map_or(0, |layout| layout.span().saturating_sub(1))
        };
        let (start, slope) = (last_at(0), last_at(1));
        let gap = far.saturating_sub(start).div_ceil(slope.saturating_sub(start).max(1));
        style.gaps[axis] = Some(gap.saturating_add_signed(draw.pick(&[0, 0, 1, 16, -1])));
        restyle(&mut layouts, index, style);
    }
    Ok(layouts)
}

fn style(allowed: &Layouts, contiguous: &Layout, draw: &mut Draw) -> Style {
    let rank = contiguous.shape.len();
    let mut style = Style::contiguous(rank);
    if allowed.channels_last && draw.one_in(4) {
        style.order = Layouts::channels_last_order(rank);
    } else if allowed.permuted && draw.one_in(2) {
        draw.shuffle(&mut style.order);
    }
    for &axis in &allowed.sliced {
        if draw.one_in(1 + rank as u64) {
            let every_other = if style.is_permuted() { 2 } else { contiguous.strides[axis] };
            style.gaps[axis] = Some(draw.pick(&[1, every_other, 3, 32]));
        }
    }
    if !allowed.broadcast.is_empty() && draw.one_in(5) {
        style.gaps[draw.pick(&allowed.broadcast)] = None;
    }
    if allowed.offset && draw.one_in(2) {
        style.offset = draw.pick(&[1, 2, 3, 5, 8]);
    }
    style
}
