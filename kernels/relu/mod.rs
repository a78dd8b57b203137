use ndarray::Array1;

use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(relu);

fn relu(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let x = inputs.tensor("x");
    window.by_line(|row, cols| x.line(row, cols).mapv(|x| Expected::Exact(if x.is_nan() { x } else { x.max(0.0) })))
}
