//! What the experiments have shown of one element, and the bound that follows.

use crate::model::op::Precision;
use crate::model::tensor::DType;
use crate::reference::black_box::{Array, Seen};
use crate::target::manifest::Profile;

/// Roundings in the case's type: of the value, and of what it would be if nothing cancelled.
const VALUE_ROUNDINGS: f64 = 4.0;
const ABSOLUTE_ROUNDINGS: f64 = 2.0;
/// Roundings in the accumulator: of a value that no order of summation changes, and of what a function
/// such as `expf` amplifies.
const LEAST_ROUNDINGS: f64 = 8.0;
const FUNCTION_ROUNDINGS: f64 = 32.0;
/// What a sum may have before anything is known of it.
pub const FEW_TERMS: f64 = 16.0;
/// Up to this many terms, one order of summation is taken to be as noisy as another.
const SHORT_SUM: f64 = 64.0;

#[derive(Clone, Default)]
pub struct Element {
    pub at: usize,
    pub word: u64,
    pub value: f64,
    pub seen: f64,
    /// The reference on absolute values. For a linear op that is the sum of the terms' magnitudes.
    pub absolute: f64,
    /// How far it has moved when the inputs moved by a few roundings, and that for each unit of a relative move.
    pub spread: f64,
    pub sensitivity: Option<f64>,
    /// What the reference's own error in the case's type allows.
    pub own_error: f64,
    /// What a backward pass may add by computing a softmax again, and whether that leaves no digit of it.
    pub recomputed: f64,
    pub is_lost: bool,
    /// The reference's rounding noise in f64, scaled to the accumulator.
    pub noise: f64,
    /// An upper estimate of the number of inputs that it depends on.
    pub terms: Option<f64>,
    /// It is arithmetic on small whole numbers, which is exact in any order.
    pub is_whole: bool,
    /// The reference overflows here in the case's type.
    pub overflows: bool,
}

impl Element {
    /// The values mean nothing in an output of integers.
    pub fn new(at: usize, word: u64, seen: u64) -> Self {
        Self { at, word, value: f64::from_bits(word), seen: f64::from_bits(seen), ..Self::default() }
    }

    pub fn ratio(&self) -> f64 {
        self.seen / self.value
    }
}

/// The sizes of the roundings that a sound target makes in one output.
#[derive(Clone, Copy)]
pub struct Units {
    is_float: bool,
    /// The coarsest type among the output and the inputs.
    pub coarsest: DType,
    /// The relative error of holding a value between two steps, and that of one step in the accumulator.
    pub stored: f64,
    pub summed: f64,
    roundings: f64,
    /// Whole numbers may still round, as in a library's transforms.
    whole_terms: Option<f64>,
    pub max_terms: f64,
    /// The product of the inputs' largest magnitudes, each at least 1.
    product: f64,
    /// With `inexact` arithmetic, the largest `absolute` in the output. Each element may err in proportion to it.
    pub mixed: Option<f64>,
    pub shows_bias: bool,
}

pub fn finite(value: f64) -> f64 {
    if value.is_finite() { value.abs() } else { 0.0 }
}

impl Units {
    pub fn new(precision: Precision, profile: Profile, inputs: &[Array], seen: &Seen) -> Self {
        let (dtype, reals) = (seen.elements.dtype, inputs.iter().filter(|input| input.dtype.is_float()));
        let types = reals.clone().map(|input| input.dtype).chain([dtype]);
        let coarsest = types.max_by(|a, b| a.roundoff().total_cmp(&b.roundoff())).unwrap_or(dtype);
        let peak = |input: &Array| input.words.iter().map(|&word| finite(f64::from_bits(word))).fold(1.0, f64::max);
        // TF32 cuts a factor off, and the hardware's tanh is as coarse as f16.
        let declared = (precision.factors() / 2.0).max(if precision.fast_math { precision.tanh() / 2.0 } else { 0.0 });
        let (summed, is_plain) = (precision.roundoff(), declared == 0.0 && !precision.inexact);
        Self {
            is_float: dtype.is_float(),
            coarsest,
            stored: coarsest.roundoff().max(summed).max(declared),
            summed,
            roundings: if precision.accumulator.size() < 4 { FUNCTION_ROUNDINGS } else { profile.roundings },
            whole_terms: (profile.calls_libraries || !is_plain || coarsest.size() < 4).then_some(256.0),
            max_terms: seen.terms as f64,
            product: reals.map(peak).product(),
            mixed: precision.inexact.then_some(0.0),
            // In a wider type the roundings of a long chain can all lean one way.
            shows_bias: dtype.is_float() && is_plain && coarsest.size() < 4 && precision.accumulator.size() >= 4,
        }
    }

    pub fn first_bound(&self, word: u64) -> f64 {
        let relative = VALUE_ROUNDINGS * self.stored + LEAST_ROUNDINGS * self.summed;
        if self.is_float { relative * finite(f64::from_bits(word)) } else { 0.0 }
    }

    pub fn terms(&self, element: &Element) -> f64 {
        let terms = element.terms.unwrap_or(FEW_TERMS).min(self.max_terms);
        self.whole_terms.filter(|_| element.is_whole).map_or(terms, |most| terms.min(most))
    }

    /// For an integer, anything but 0 says that it may have another value.
    pub fn bound(&self, element: &Element) -> f64 {
        if !self.is_float {
            return element.spread;
        } else if element.is_whole && self.whole_terms.is_none() {
            return self.first_bound(element.word);
        }
        let (value, terms, sensitivity) =
            (finite(element.value), self.terms(element), element.sensitivity.unwrap_or(0.0));
        let magnitude = value.max(element.absolute);
        let of_magnitude = self.stored * (VALUE_ROUNDINGS * value).max(ABSOLUTE_ROUNDINGS * element.absolute);
        let stored = of_magnitude.max(element.spread).max(element.own_error);
        let summed = ((terms + self.roundings) * magnitude).max((terms + FUNCTION_ROUNDINGS) * sensitivity);
        let mixed = (self.max_terms + Precision::TRANSFORM_GROWTH * FUNCTION_ROUNDINGS) * self.mixed.unwrap_or(0.0);

        let underflow = self.coarsest.underflow() * self.product * (terms + 1.0).sqrt();
        stored + element.recomputed + self.summed * (summed + mixed) + self.cancelled(element) + underflow
    }

    /// Terms can cancel whatever the inputs are, and no experiment then shows their size but the reference's
    /// own noise. Where the element hardly moves, they are taken to be as large as a product of the inputs.
    fn cancelled(&self, element: &Element) -> f64 {
        let of = |terms: f64| self.summed * (FUNCTION_ROUNDINGS + 4.0 * terms) * self.product;
        let (counted, most) = (of(self.terms(element)), of(self.max_terms));
        // Each term may repeat the error of another long sum, such as a mean, which depends on its order.
        let noise = element.noise.min(most) * (self.terms(element) / SHORT_SUM).sqrt().max(1.0);
        match element.sensitivity {
            // Its terms cannot be counted either, if no change of them shows.
            Some(moves) if 1024.0 * moves <= finite(element.value) && 16.0 * moves <= most => most,
            Some(moves) if 16.0 * moves <= counted => noise.max(counted),
            _ => noise,
        }
    }
}
