use ndarray::Array1;

use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(gather);

fn gather(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let (x, index, length) = (inputs.tensor("x"), inputs.tensor("index"), inputs.get("length"));
    window.by_element(|at| inputs.copy_of(x.real(&[at[0], index.int(at).rem_euclid(length) as u64, at[2]])))
}
