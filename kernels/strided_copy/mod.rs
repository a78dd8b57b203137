use ndarray::Array1;

use super::elementwise;
use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(strided_copy);

fn strided_copy(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let x = inputs.tensor("x");
    elementwise::map(window, x, |x| inputs.copy_of(x))
}
