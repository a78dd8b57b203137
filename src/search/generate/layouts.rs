//! Strides and offsets, within what the target promises.

use super::{Draw, Scale, shapes};
use crate::model::error::{Error, Result};
use crate::model::op::Sizes;
use crate::model::tensor::{DType, Layout, Style};
use crate::search::space::Space;
use crate::target::manifest::Layouts;

pub(super) fn can_slice(space: &Space) -> bool {
    space.manifest.promise.layouts.iter().any(|layouts| !layouts.sliced.is_empty())
}

/// One layout for each input and output. `far` asks for storage offsets that overflow 32 bits.
pub(super) fn choose(
    space: &Space,
    vars: &[i64],
    dtype: DType,
    sizes: &Sizes,
    far: bool,
    max_memory: u64,
    draw: &mut Draw,
) -> Result<Vec<Layout>> {
    let schema = space.schema();
    let contiguous = schema.operands().map(|decl| Layout::contiguous(&sizes.shape(decl)));
    let mut layouts: Vec<Layout> =
        contiguous.collect::<Option<_>>().ok_or_else(|| Error::harness("a measured shape has no layout"))?;
    if schema.bytes(sizes) > max_memory {
        layouts = space.leanest(vars, dtype, sizes).unwrap_or(layouts);
    }
    // Takes a style only if the constraints and the memory limit still hold with it.
    let restyle = |layouts: &mut Vec<Layout>, index: usize, style: Style| {
        let Some(new) = style.layout(&layouts[index].shape) else { return false };
        let old = std::mem::replace(&mut layouts[index], new);
        let sizes = space.manifest.sizes(vars, dtype, &layouts.iter().collect::<Vec<_>>());
        let fits = sizes.is_ok_and(|sizes| schema.bytes(&sizes) <= max_memory);
        if !fits {
            layouts[index] = old;
        }
        fits
    };
    let promised = &space.manifest.promise.layouts;
    if draw.one_in(2) {
        for (index, allowed) in promised.iter().enumerate() {
            if allowed.names().next().is_some() && !draw.one_in(3) {
                let style = style(allowed, &layouts[index].shape, draw);
                restyle(&mut layouts, index, style);
            }
        }
    }
    if far {
        // Each tensor has index arithmetic of its own, so as many are stretched as memory allows.
        let mut order: Vec<usize> = (0..promised.len()).collect();
        draw.shuffle(&mut order);
        let others = promised.iter().skip(1).any(|allowed| !allowed.sliced.is_empty());
        if others && space.manifest.profile.has_host_code && draw.one_in(2) {
            let lead = draw.pick(&space.leading_inputs());
            order.retain(|&index| index != lead);
            let plain = Style::contiguous(layouts[lead].shape.len());
            restyle(&mut layouts, lead, plain);
        }
        for index in order {
            let layout = layouts[index].clone();
            let long: Vec<usize> = promised[index].sliced.iter().copied().filter(|&a| layout.shape[a] > 1).collect();
            if long.is_empty() {
                continue;
            }
            // Well past the boundary, it is not the last element alone that overflows.
            let (axis, edge) = (draw.pick(&long), shapes::boundary(space, Scale::Far, draw));
            let wanted = draw.pick(&[edge, edge + edge / 2, edge - 1]);
            let mut reaches = [wanted, 1 << 31, 1 << 30, 1 << 29].into_iter();
            reaches.any(|reach| restyle(&mut layouts, index, stretched(&promised[index], &layout, axis, reach)));
        }
    }
    Ok(layouts)
}

/// A style in which the steps along `axis` add up to at least `reach` elements.
fn stretched(allowed: &Layouts, layout: &Layout, axis: usize, reach: u64) -> Style {
    let mut style = Style { offset: layout.offset, ..Style::contiguous(layout.shape.len()) };
    if allowed.permuted {
        // Any axis outside it would multiply the span.
        style.order[..=axis].rotate_right(1);
    }
    let dense = style.layout(&layout.shape).map_or(0, |dense| dense.strides[axis]);
    style.gaps[axis] = Some(reach.div_ceil(layout.shape[axis] - 1).saturating_sub(dense));
    style
}

fn style(allowed: &Layouts, shape: &[u64], draw: &mut Draw) -> Style {
    let rank = shape.len();
    let mut style = Style::contiguous(rank);
    if allowed.channels_last && draw.one_in(4) {
        style.order = Layouts::channels_last_order(rank);
    } else if allowed.permuted && draw.one_in(2) {
        draw.shuffle(&mut style.order);
    }
    for &axis in &allowed.sliced {
        if draw.one_in(1 + rank as u64) {
            let every_other = if style.is_permuted() { 2 } else { shape[axis + 1..].iter().product() };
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
