use ndarray::Array1;

use super::elementwise;
use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(relu);

fn relu(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    elementwise::map(window, inputs.tensor("x"), |x| Expected::Exact(if x < 0.0 { 0.0 } else { x }))
}
