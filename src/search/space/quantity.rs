//! Quantities that kernels compute, and the boundaries at which such computations break.
//!
//! The generator drives a quantity to a boundary; the explanation finds the one that was crossed.

use crate::model::error::Result;
use crate::model::formula::Formula;
use crate::model::op::{Role, Sizes};
use crate::target::manifest::Manifest;

/// Warp and block multiples, then the limits of a squared int, a grid axis, an f32 and an index.
pub const BOUNDARIES: [u64; 15] =
    [2, 4, 8, 16, 32, 64, 128, 256, 1024, 46341, 1 << 16, 1 << 24, 1 << 30, 1 << 31, 1 << 32];

pub fn boundary_name(boundary: u64) -> String {
    if boundary > 1024 && boundary.is_power_of_two() { format!("2^{}", boundary.ilog2()) } else { boundary.to_string() }
}

/// What a quantity measures, plainest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Var,
    Elements,
    /// Elements from the first to the last, gaps included.
    Span,
    /// The number of values that an index, or a row of them, can take.
    Range,
    Derived,
    Grid,
    Product,
    Bytes,
}

#[derive(Clone, Debug)]
pub struct Quantity {
    /// Its text is also its name, and can be used in a `require`.
    pub formula: Formula,
    pub subject: Subject,
    pub tensor: Option<usize>,
    /// The variables that it depends on, as a bit set.
    pub vars: u64,
    /// It was seen as a grid's y or z axis.
    pub is_short_axis: bool,
}

impl Quantity {
    pub fn value(&self, sizes: &Sizes) -> Option<i128> {
        self.formula.int(&sizes.0).ok()
    }

    pub fn var_list(&self) -> Vec<usize> {
        (0..64).filter(|var| self.vars >> var & 1 == 1).collect()
    }
}

pub(super) fn all(manifest: &Manifest) -> Result<Vec<Quantity>> {
    let schema = &manifest.op.schema;
    let mut texts: Vec<(Subject, Option<usize>, String)> = Vec::new();
    texts.extend(
        schema.vars.iter().filter(|var| var.choices.is_empty()).map(|var| (Subject::Var, None, var.name.clone())),
    );
    texts.extend(schema.lets().map(|(name, _)| (Subject::Derived, None, name.into())));
    for (index, tensor) in schema.tensors.iter().enumerate() {
        let name = &tensor.name;
        let mut add = |subject, text| texts.push((subject, Some(index), text));
        add(Subject::Elements, format!("{name}.numel"));
        add(Subject::Span, format!("{name}.span"));
        add(Subject::Bytes, format!("{name}.span * sizeof({name})"));
        if tensor.role == Role::Input && !tensor.ranges.is_empty() {
            let factor = |[_, high]: &[Formula; 2]| high.bare_slot().map_or(format!("({high})"), |_| high.to_string());
            add(Subject::Range, tensor.ranges.iter().map(factor).collect::<Vec<_>>().join(" * "));
        }
    }
    let dims: Vec<&str> = schema.vars.iter().filter(|var| var.is_dim).map(|var| var.name.as_str()).collect();
    for (i, first) in dims.iter().enumerate() {
        texts.extend(dims[i + 1..].iter().map(|second| (Subject::Product, None, format!("{first} * {second}"))));
    }
    let grids = manifest.launches.iter().flat_map(|launch| &launch.grid);
    let grids = grids.map(ToString::to_string).chain(manifest.observed.grids.iter().cloned());
    texts.extend(grids.map(|axis| (Subject::Grid, None, axis)));

    texts.sort_by_key(|(subject, ..)| *subject);
    let mut quantities: Vec<Quantity> = Vec::new();
    for (subject, tensor, text) in texts {
        let formula = Formula::standalone(&text, &schema.scope)?;
        let vars = schema.depends_on(&formula);
        let same = |known: &Quantity| known.subject == subject && known.formula.to_string() == text;
        if vars != 0 && (subject != Subject::Grid || !quantities.iter().any(same)) {
            let is_short_axis = subject == Subject::Grid && manifest.observed.short_axes.contains(&text);
            quantities.push(Quantity { formula, subject, tensor, vars, is_short_axis });
        }
    }
    Ok(quantities)
}

pub(super) fn blocks(manifest: &Manifest) -> Vec<Quantity> {
    let quantity = |formula: &Formula| {
        let vars = manifest.op.schema.depends_on(formula);
        (vars != 0).then(|| Quantity {
            formula: formula.clone(),
            subject: Subject::Grid,
            tensor: None,
            vars,
            is_short_axis: false,
        })
    };
    manifest.launches.iter().flat_map(|launch| &launch.block).filter_map(quantity).collect()
}
