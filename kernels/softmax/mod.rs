use ndarray::{Array1, Zip};
use rayon::prelude::*;

use crate::op::{Expected, Inputs, Reference, Window};

pub const REFERENCE: Reference = Reference::Windows(softmax);

fn softmax(inputs: &Inputs, window: &Window) -> Array1<Expected> {
    let (x, u) = (inputs.tensor("x"), inputs.roundoff);
    window.by_line(|row, cols| {
        let x = x.line(row, cols);
        let peak = x.fold(f64::NEG_INFINITY, |peak, &x| peak.max(x));
        let mut exps = x.to_vec();
        exps.par_iter_mut().with_min_len(1 << 15).for_each(|x| *x = (*x - peak).exp());
        let exps = Array1::from(exps);
        let sum = exps.sum();

        // Roundings in one exponential: those of its argument, which it amplifies, then its own.
        let roundings = |x: f64| if x.is_finite() { 4.0 * (x.abs() + peak.abs()) + 8.0 } else { 0.0 };
        let inherited = Zip::from(&x).and(&exps).fold(0.0, |all, &x, &exp| all + exp / sum * roundings(x));
        // An online softmax may also rescale the sum, by another exponential, at every term.
        let in_sum = inherited + 6.0 * x.len() as f64;
        Zip::from(&x).and(&exps).map_collect(|&x, &exp| {
            let value = exp / sum;
            // A bound that underflowed to 0 would ask for an exact match.
            Expected::Real { value, bound: (value * u * (roundings(x) + in_sum + 4.0)).max(f64::MIN_POSITIVE) }
        })
    })
}
