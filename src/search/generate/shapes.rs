//! Dims and parameters: small ones first, then one quantity driven to a boundary.

use super::{Draw, Scale, compared};
use crate::model::case::Case;
use crate::model::error::Result;
use crate::model::tensor::DType;
use crate::search::space::{BOUNDARIES, Quantity, Space, Subject, Walk};

pub(super) fn choose(space: &Space, dtype: DType, scale: Scale, max_memory: u64, draw: &mut Draw) -> Result<Vec<i64>> {
    let (mut max_bytes, mut max_work) = scale.budget();
    if scale == Scale::Small && !draw.one_in(6) {
        // An edge shows as well with little else around it, and runs sooner.
        (max_bytes, max_work) = (max_bytes / 16, max_work / 16);
    }
    let start = || Walk::new(space, dtype, max_bytes.min(max_memory), max_work);
    let vars = &space.schema().vars;
    let (dims, params): (Vec<usize>, Vec<usize>) = (0..vars.len()).partition(|&var| vars[var].is_dim);
    let mut walk = start();
    scatter(space, &mut walk, scale, draw);

    if scale == Scale::Huge && draw.one_in(6) && outgrow_grid(space, &mut walk, draw) {
        walk.lean = true;
        widen_block(space, &mut walk, draw);
    } else if scale != Scale::Tiny && !space.quantities.is_empty() {
        let edge = Edge::choose(space, scale, draw);
        if !edge.reach(space, &mut walk, draw) {
            // The small values multiplied some other buffer past the limits, so do without them.
            let mut plain = start();
            plain.lean = scale == Scale::Huge;
            if edge.reach(space, &mut plain, draw) {
                walk = plain;
            } else if is_slow_and_huge(space, scale) && !dims.is_empty() {
                // A second size may have to be large before the first can be.
                let mut helped = start();
                helped.move_to(draw.pick(&dims), 1 << (16 + draw.up_to(4)));
                if edge.reach(space, &mut helped, draw) {
                    walk = helped;
                }
            }
        }
        if scale == Scale::Small && draw.one_in(3) {
            Edge::choose(space, scale, draw).reach(space, &mut walk, draw);
        }
    }
    match scale {
        Scale::Tiny => compared::move_vars(space, &mut walk, 128, draw),
        Scale::Small | Scale::Medium => compared::move_vars(space, &mut walk, 1 << 27, draw),
        Scale::Huge | Scale::Far => {}
    }
    if scale == Scale::Small && draw.one_in(8) {
        widen_block(space, &mut walk, draw);
    }
    if !params.is_empty() && scale == Scale::Huge && draw.one_in(4) {
        // Only a huge case leaves room for a huge parameter.
        let param = draw.pick(&params);
        walk.move_to(param, vars[param].max >> draw.up_to(2));
    }
    if !dims.is_empty() && scale == Scale::Small && draw.one_in(5) {
        // A buffer ends flush with its guard only if its size is a multiple of its alignment.
        let dim = draw.pick(&dims);
        let multiple = (space.manifest.promise.align / dtype.size()).max(1);
        walk.move_to(dim, (walk.vars[dim] as u64).next_multiple_of(multiple) as i64);
    }
    if !dims.is_empty() && scale == Scale::Tiny && draw.one_in(12) {
        let dim = draw.pick(&dims);
        if vars[dim].min == 0 {
            walk.move_to(dim, 0);
        }
    }
    walk.finish()
}

/// A campaign runs only a few such cases, each chosen from many.
fn is_slow_and_huge(space: &Space, scale: Scale) -> bool {
    scale == Scale::Huge && space.manifest.profile.is_slow_when_huge
}

/// The parent's variables with one of them moved: a little, or to an edge.
pub(super) fn vary(space: &Space, parent: &Case, scale: Scale, max_memory: u64, draw: &mut Draw) -> Result<Vec<i64>> {
    let (max_bytes, max_work) = scale.budget();
    let mut walk = Walk::new(space, parent.dtype, max_bytes.min(max_memory), max_work);
    walk.vars = space.manifest.vars_of(parent);
    if !space.quantities.is_empty() {
        let var = draw.up_to(walk.vars.len() as u64 - 1) as usize;
        let (value, constant) = (walk.vars[var], boundary(space, Scale::Small, draw) as i64);
        match if is_slow_and_huge(space, scale) { 1 } else { draw.up_to(3) } {
            0 => {}
            1 => drop(Edge::choose(space, scale, draw).reach(space, &mut walk, draw)),
            _ => walk.move_to(var, draw.pick(&[value + 1, value - 1, value * 2, value / 2, constant, constant + 1])),
        }
    }
    walk.finish()
}

/// Goes past the cap on a grid, so that blocks go round their loop again. Returns whether it could.
fn outgrow_grid(space: &Space, walk: &mut Walk, draw: &mut Draw) -> bool {
    let grids = space.quantities.iter().filter(|quantity| quantity.subject == Subject::Grid);
    let pairs = grids.flat_map(|grid| grid.var_list().into_iter().map(move |var| (grid, var)));
    let fills: Vec<(usize, i64)> =
        pairs.filter_map(|(grid, var)| Some((var, walk.solve(grid, var, walk.cap(grid, var)?)?))).collect();
    let Some((var, full)) = (!fills.is_empty()).then(|| draw.pick(&fills)) else { return false };
    walk.move_to(var, full + draw.magnitude(full as u64) as i64);
    walk.vars[var] > full
}

/// Where the size of a block follows the dims, makes it several warps.
fn widen_block(space: &Space, walk: &mut Walk, draw: &mut Draw) {
    if space.blocks.is_empty() {
        return;
    }
    let block = &space.blocks[draw.up_to(space.blocks.len() as u64 - 1) as usize];
    let threads = draw.pick(&[64, 64, 128, 256, 1024]);
    let mut vars = block.var_list();
    draw.shuffle(&mut vars);
    let goal = |var| walk.cap(block, var).map_or(threads, |cap| cap.min(threads));
    let enough = |var| Some((var, walk.solve(block, var, goal(var))?));
    if let Some((var, least)) = vars.into_iter().find_map(enough).filter(|&(var, least)| least > walk.vars[var]) {
        walk.move_to(var, least - 1 + draw.magnitude(least as u64) as i64);
    }
}

/// Gives each variable an ordinary value.
fn scatter(space: &Space, walk: &mut Walk, scale: Scale, draw: &mut Draw) {
    let vars = &space.schema().vars;
    let (dim_odds, param_odds) = (draw.pick(&[1, 1, 1, 2]), draw.pick(&[1, 2, 4, 16]));
    // Beside a huge slice, memory has room for few other slices.
    let is_bare = is_slow_and_huge(space, scale) && draw.one_in(2);
    // With none of these above 1, the op may have nothing to do.
    let doubled = (is_bare && !space.working_dims.is_empty() && draw.one_in(2)).then(|| draw.pick(&space.working_dims));
    let mut moves = Vec::new();
    for (index, var) in vars.iter().enumerate() {
        let roomy = scale == Scale::Small && draw.one_in(3);
        let wanted = match var.is_dim {
            true if is_bare => 1 + i64::from(doubled == Some(index)),
            true if roomy => draw.magnitude(160) as i64,
            true if draw.one_in(dim_odds) => draw.pick(&[1, 2, 3, 1, 2, 3, 4, 5, 7, 8]),
            true => 1,
            false if !var.choices.is_empty() => draw.up_to(var.max as u64) as i64,
            false if !draw.one_in(param_odds) => continue,
            false if var.is_switch() => var.min + draw.up_to(var.max.abs_diff(var.min)) as i64,
            false => {
                let step = if roomy { draw.magnitude(16) } else { draw.up_to(3) } as i64;
                walk.vars[index] + if var.min < 0 && draw.one_in(2) { -step } else { step }
            }
        };
        moves.push((index, wanted));
    }
    let dims = vars.iter().filter(|var| var.is_dim).count();
    draw.shuffle(&mut moves[..dims]);
    // One variable may leave room for another only once it has moved itself.
    for &(var, wanted) in moves.iter().chain(&moves[..dims]) {
        walk.move_to(var, wanted);
    }
}

/// A boundary of this scale: a general one, or a constant of the target.
pub(super) fn boundary(space: &Space, scale: Scale, draw: &mut Draw) -> u64 {
    let range = match scale {
        Scale::Tiny | Scale::Small => 8..=16384,
        Scale::Medium => 16385..=1 << 27,
        Scale::Huge | Scale::Far => (1 << 27) + 1..=1 << 34,
    };
    let within = |all: &[u64]| all.iter().copied().filter(|value| range.contains(value)).collect::<Vec<_>>();
    let constants = within(&space.constants);
    if !constants.is_empty() && draw.one_in(if scale == Scale::Huge { 6 } else { 3 }) {
        return draw.pick(&constants);
    }
    match scale {
        Scale::Tiny | Scale::Small => draw.pick(&within(&BOUNDARIES)) * draw.pick(&[1, 1, 1, 2, 3, 4]),
        Scale::Medium => draw.weighted(&[(4, 1 << 16), (1, 46341), (2, 1 << 24), (1, 1 << 21)]),
        Scale::Huge | Scale::Far => draw.weighted(&[(5, 1 << 31), (5, 1 << 32), (1, 1 << 30)]),
    }
}

/// A value for one quantity.
struct Edge<'a> {
    quantity: &'a Quantity,
    goal: i128,
    /// Stop at the last step before the goal, not at the first that reaches it.
    short: bool,
    /// All of its dims grow alike, as in a real model. That keeps a GPU busy, and so is quick.
    even: bool,
}

impl<'a> Edge<'a> {
    fn choose(space: &'a Space, scale: Scale, draw: &mut Draw) -> Self {
        // Large indices overflow by way of element counts; small edges are mostly a dim's own.
        let (of_vars, of_elements, of_ranges) = match scale {
            Scale::Huge => (7, 10, 2),
            Scale::Far => (4, 0, 8),
            _ => (10, 3, 2),
        };
        let weights = [
            (of_vars, Subject::Var),
            (of_elements, Subject::Elements),
            (of_ranges, Subject::Range),
            (1, Subject::Derived),
            (if is_slow_and_huge(space, scale) { 3 } else { 1 }, Subject::Grid),
            (2, Subject::Product),
            (1, Subject::Bytes),
        ];
        let present = |(_, subject): &(u64, Subject)| space.quantities.iter().any(|q| q.subject == *subject);
        let subject = draw.weighted(&weights.into_iter().filter(present).collect::<Vec<_>>());
        // Two of a grid's axes end at 65,535, and a medium case may have no room for that many blocks.
        let has_short_axis = is_slow_and_huge(space, scale) && space.quantities.iter().any(|q| q.is_short_axis);
        let is_short_axis = subject == Subject::Grid && has_short_axis && !draw.one_in(4);
        let boundary = if is_short_axis { 1 << 16 } else { boundary(space, scale, draw) };
        let of_subject =
            || space.quantities.iter().filter(|q| q.subject == subject && (q.is_short_axis || !is_short_axis));
        let roomy = |q: &&Quantity| q.var_list().iter().any(|&var| space.schema().vars[var].max as u64 >= boundary);
        let mut choices: Vec<&Quantity> = of_subject().filter(roomy).collect();
        if choices.is_empty() {
            choices.extend(of_subject());
        }
        // An index overflows only past its boundary, and the further past, the more threads show it.
        let (goal, short) = match draw.up_to(if scale == Scale::Huge { 11 } else { 7 }) {
            0..=2 => (boundary + 1, false),
            3 => (boundary, false),
            4 => (boundary, true),
            // A loop counter overflows one stride before the boundary.
            5 => (boundary - draw.magnitude(boundary / 4), false),
            _ => (boundary + draw.magnitude(boundary / 2), false),
        };
        let (quantity, even) = (draw.pick(&choices), is_slow_and_huge(space, scale) && draw.one_in(2));
        Self { quantity, goal: goal.into(), short, even }
    }

    /// Shares the growth among some of the quantity's variables. Returns whether it got there.
    fn reach(&self, space: &Space, walk: &mut Walk, draw: &mut Draw) -> bool {
        let mut vars = self.quantity.var_list();
        // As declared, the outermost dim grows, which takes every part of a flat index with it.
        if self.goal < 1 << 30 || !draw.one_in(4) {
            draw.shuffle(&mut vars);
        }
        if !draw.one_in(6) {
            vars.sort_by_key(|&var| !space.schema().vars[var].is_dim);
        }
        let sharers = (draw.pick(&[0, 0, 1, 1, 2, 4])).min(vars.len() - 1);
        let dims = vars.iter().take_while(|&&var| space.schema().vars[var].is_dim).count();
        let dims = if self.even && dims > 2 && draw.one_in(2) {
            // Only the innermost grow, so that one slice passes the boundary.
            vars[..dims].sort_by_key(|&var| std::cmp::Reverse(var));
            2 + draw.up_to(dims as u64 - 3) as usize
        } else {
            dims
        };
        let sharers = if self.even { dims.saturating_sub(1) } else { sharers };
        for (done, &var) in vars[..sharers].iter().enumerate() {
            let room = (self.goal / walk.value(self.quantity).max(1)).clamp(1, 1 << 40) as u64;
            if self.even {
                let share = 1 << (room.ilog2() / (dims - done) as u32);
                walk.move_to(var, walk.vars[var].max(1).saturating_mul(share) + draw.up_to(1) as i64);
                continue;
            }
            let factor = if draw.one_in(2) { draw.magnitude(room) } else { 1 << draw.magnitude(room).ilog2() };
            walk.move_to(var, walk.vars[var].max(1).saturating_mul(factor as i64));
        }
        vars.rotate_left(sharers);
        vars.into_iter().any(|var| {
            let Some(enough) = walk.solve(self.quantity, var, self.goal) else { return false };
            let wanted = (enough - i64::from(self.short)).max(1);
            walk.move_to(var, wanted);
            let reached = walk.value(self.quantity);
            reached >= self.goal || (self.short && reached >= self.goal / 2)
        })
    }
}
