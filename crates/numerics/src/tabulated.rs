//! Special functions of one float32, from cubics that are fitted to the double-precision function when first needed.
//!
//! A cubic is used only where it proves right to a third of the last place. That leaves out the surroundings of zeros,
//! poles and edges, and whatever oscillates.

use std::sync::OnceLock;

use crate::special::Special;

const MANTISSA_BITS: u32 = 23;
/// The leading bits of the mantissa that choose a cubic.
const PIECE_BITS: u32 = 6;
const OFFSET_BITS: u32 = MANTISSA_BITS - PIECE_BITS;
const TOLERANCE: f64 = 2e-8;
/// Chebyshev's nodes in [0, 1], and the places between them where a cubic through them errs most.
const NODES: [f64; 4] = [0.038_06, 0.308_66, 0.691_34, 0.961_94];
const PROBES: [f64; 5] = [0.0, 0.146_45, 0.5, 0.853_55, 1.0];

/// Coefficients of the powers of the offset bits, from the constant on. They are NaN where no cubic will do.
type Cubic = [f64; 4];
/// The cubics for each sign and exponent.
type Table = [OnceLock<Box<[Cubic; 1 << PIECE_BITS]>>; 512];

/// The value at each of `arguments`.
pub fn fill(function: Special, arguments: &[f32], values: &mut [f32]) {
    /// Short enough to stay in L1 for the second look, which is quicker than a branch after each cubic.
    const STRETCH: usize = 512;
    let table = table_of(function);
    for (values, arguments) in values.chunks_mut(STRETCH).zip(arguments.chunks(STRETCH)) {
        values.iter_mut().zip(arguments).for_each(|(value, &x)| *value = look_up(function, table, x) as f32);
        if values.iter().fold(false, |any, value| any | value.is_nan()) {
            for (value, &x) in values.iter_mut().zip(arguments).filter(|(value, _)| value.is_nan()) {
                *value = function.at([x.into(), 0.0, 0.0]) as f32;
            }
        }
    }
}

fn table_of(function: Special) -> &'static Table {
    static TABLES: [OnceLock<Box<Table>>; Special::COUNT] = [const { OnceLock::new() }; _];
    TABLES[function as usize].get_or_init(|| Box::new([const { OnceLock::new() }; _]))
}

/// It is NaN where no cubic will do.
#[inline(always)]
fn look_up(function: Special, table: &Table, x: f32) -> f64 {
    let bits = x.to_bits();
    let (binade, piece) = (bits >> MANTISSA_BITS, (bits >> OFFSET_BITS) % (1 << PIECE_BITS));
    let cubic = &table[binade as usize].get_or_init(|| fit_all(function, binade))[piece as usize];
    at(cubic, (bits % (1 << OFFSET_BITS)).into())
}

#[inline(always)]
fn at(cubic: &Cubic, offset: f64) -> f64 {
    ((cubic[3] * offset + cubic[2]) * offset + cubic[1]) * offset + cubic[0]
}

#[cold]
fn fit_all(function: Special, binade: u32) -> Box<[Cubic; 1 << PIECE_BITS]> {
    let start = |piece: u32| f32::from_bits(((binade << PIECE_BITS) + piece) << OFFSET_BITS);
    Box::new(std::array::from_fn(|piece| {
        let ends = start(piece as u32).is_normal().then(|| [0, 1].map(|next| f64::from(start(piece as u32 + next))));
        ends.and_then(|[low, high]| fit(|offset| function.at([low + (high - low) * offset, 0.0, 0.0])))
            .unwrap_or([f64::NAN; 4])
    }))
}

fn fit(function: impl Fn(f64) -> f64) -> Option<Cubic> {
    let mut cubic = NODES.map(&function);
    for order in 1..4 {
        for term in (order..4).rev() {
            cubic[term] = (cubic[term] - cubic[term - 1]) / (NODES[term] - NODES[term - order]);
        }
    }
    // From Newton's form to powers.
    for node in (0..3).rev() {
        (node..3).for_each(|term| cubic[term] -= NODES[node] * cubic[term + 1]);
    }
    let steps = f64::from(1 << OFFSET_BITS);
    (0..4).for_each(|power| cubic[power] /= steps.powi(power as i32));
    let exact = PROBES.map(function);
    // This is negative if the sign changes.
    let least = exact.iter().map(|value| value * exact[0].signum()).fold(f64::INFINITY, f64::min);
    let is_close = |(&offset, exact): (&f64, f64)| (at(&cubic, offset * steps) - exact).abs() < TOLERANCE * least;
    PROBES.iter().zip(exact).all(is_close).then_some(cubic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::special::Special::*;

    #[test]
    fn every_function_is_within_half_a_place_over_all_floats() {
        let spread = (0..u32::MAX).step_by(85_891).map(f32::from_bits);
        let arguments = Vec::from_iter(spread.chain((-4000..4000).map(|step| step as f32 / 100.0)));
        let mut values = arguments.clone();
        #[rustfmt::skip]
        let functions = [
            LogGamma, Digamma, InverseErf, InverseNormal, Dawson, ExponentialIntegral, FresnelCos, FresnelSin, Spence,
            I0, I1, ScaledI0, ScaledI1, J0, J1, K0, K1, ScaledK0, ScaledK1, Y0, Y1,
        ];
        for function in functions {
            fill(function, &arguments, &mut values);
            for (&x, &rounded) in arguments.iter().zip(&values) {
                let exact = function.at([x.into(), 0.0, 0.0]);
                let value =
                    Some(look_up(function, table_of(function), x)).filter(|value| !value.is_nan()).unwrap_or(exact);
                let is_close = value.to_bits() == exact.to_bits() || (value - exact).abs() <= 6e-8 * exact.abs();
                assert!(is_close, "{function:?}({x}) is {exact}, not {value}");
                assert_eq!(rounded.to_bits(), (value as f32).to_bits(), "{function:?}({x})");
            }
        }
    }
}
