//! Special functions of real numbers. Outside its domain each gives what TensorFlow's does, mostly NaN.

use num_complex::Complex64;

/// The function's name says what it is. `Scaled` ones are multiplied by `exp(-|x|)` for `I`, and by `exp(x)` for `K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Special {
    LogGamma, Digamma, InverseErf, InverseNormal, Dawson, ExponentialIntegral, FresnelCos, FresnelSin, Spence,
    I0, I1, ScaledI0, ScaledI1, J0, J1, K0, K1, ScaledK0, ScaledK1, Y0, Y1,
    /// `(order, x)`.
    Polygamma,
    /// Hurwitz's, of `(exponent, offset)`.
    Zeta,
    /// The regularized incomplete gamma function of `(a, x)`.
    LowerGamma,
    /// One minus that.
    UpperGamma,
    /// The derivative of `LowerGamma` by `a`.
    LowerGammaSlope,
    /// For `(a, x)`, how a sample `x` of the gamma distribution moves with `a` if its quantile stays.
    GammaSampleSlope,
    /// The regularized incomplete beta function of `(a, b, x)`.
    IncompleteBeta,
}

impl Special {
    pub(crate) const COUNT: usize = Self::IncompleteBeta as usize + 1;

    /// The same as [`at`](Self::at), to the precision of a float32.
    pub fn roughly_at(self, arguments @ [a, x, _]: [f64; 3]) -> f64 {
        if self != Self::LowerGamma || !(x > 0.0 && a > 0.0 && a < 100.0 && x < a + 4.0) {
            return self.at(arguments);
        }
        // The series of x^k / Γ(a + k + 1), over the denominator of its last term. That is far enough out for Stirling's.
        let (mut power, mut sum, mut z) = (1.0, 1.0, a + 1.0);
        while power > 1e-9 * sum || z < 7.0 {
            for _ in 0..6 {
                power *= x;
                (sum, z) = (sum * z + power, z + 1.0);
            }
        }
        let correction = (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / 1260.0 / (z * z)) / (z * z)) / z;
        let log_gamma = (z - 0.5) * z.ln() - z + 0.5 * std::f64::consts::TAU.ln() + correction;
        (sum * (a * x.ln() - x - log_gamma).exp()).min(1.0)
    }

    /// The value for as many of the arguments as the function takes.
    pub fn at(self, [x, y, z]: [f64; 3]) -> f64 {
        use Special::*;
        match self {
            _ if x.is_nan() || y.is_nan() || z.is_nan() => f64::NAN,
            LogGamma => libm::lgamma(x),
            Digamma if x < 0.0 && x == x.floor() => f64::NAN,
            Digamma => xsf::digamma(x),
            InverseErf => xsf::erfinv(x),
            InverseNormal => xsf::ndtri(x),
            Dawson => xsf::dawsn(x),
            ExponentialIntegral if x < 0.0 => f64::NAN,
            ExponentialIntegral => xsf::expi(x),
            FresnelSin => xsf::fresnel(x).0,
            FresnelCos => xsf::fresnel(x).1,
            Spence => xsf::spence(x),
            I0 => xsf::bessel_i0(x),
            I1 => xsf::bessel_i1(x),
            ScaledI0 => xsf::bessel_i0e(x),
            ScaledI1 => xsf::bessel_i1e(x),
            J0 => xsf::bessel_j0(x),
            J1 => xsf::bessel_j1(x),
            K0 | K1 | ScaledK0 | ScaledK1 if x < 0.0 => f64::INFINITY,
            Y0 | Y1 if x < 0.0 => f64::NEG_INFINITY,
            K0 => xsf::bessel_k0(x),
            K1 => xsf::bessel_k1(x),
            ScaledK0 => xsf::bessel_k0e(x),
            ScaledK1 => xsf::bessel_k1e(x),
            Y0 => xsf::bessel_y0(x),
            Y1 => xsf::bessel_y1(x),
            // At its pole TensorFlow's Digamma is infinite, but its Polygamma of order 0 is not a number.
            Polygamma if x == 0.0 && y == 0.0 => f64::NAN,
            Polygamma if x == 0.0 => Digamma.at([y, 0.0, 0.0]),
            Polygamma if x < 0.0 || x != x.floor() => f64::NAN,
            Polygamma => (-1f64).powf(x + 1.0) * libm::tgamma(x + 1.0) * zeta(x + 1.0, y),
            Zeta => zeta(x, y),
            LowerGamma | LowerGammaSlope | GammaSampleSlope if y == 0.0 => 0.0,
            LowerGamma | UpperGamma | LowerGammaSlope | GammaSampleSlope if x <= 0.0 || y < 0.0 => f64::NAN,
            LowerGamma => xsf::gammainc(x, y),
            UpperGamma => xsf::gammaincc(x, y),
            LowerGammaSlope => relative_gamma_slope(x, y) * (x * y.ln() - y - libm::lgamma(x)).exp(),
            GammaSampleSlope => -y * relative_gamma_slope(x, y),
            IncompleteBeta if x.min(y) < 0.0 || x + y == 0.0 || !(0.0..=1.0).contains(&z) => f64::NAN,
            IncompleteBeta if x.min(y) == 0.0 => f64::from(x == 0.0),
            IncompleteBeta => xsf::betainc(x, y, z),
        }
    }
}

fn zeta(exponent: f64, offset: f64) -> f64 {
    let fraction = offset - offset.floor();
    match offset {
        _ if exponent < 1.0 => f64::NAN,
        _ if exponent == 1.0 => f64::INFINITY,
        _ if offset > 0.0 => xsf::zeta(exponent, offset),
        // At a pole the two sides agree only for an even exponent.
        _ if fraction == 0.0 && exponent % 2.0 == 0.0 => f64::INFINITY,
        _ if fraction == 0.0 || fraction.is_nan() || exponent != exponent.floor() => f64::NAN,
        // The library would add the negative terms one by one, however many there are.
        _ => {
            let negative = xsf::zeta(exponent, offset.ceil() - offset) - xsf::zeta(exponent, 1.0 - offset);
            xsf::zeta(exponent, fraction) + (-1f64).powf(exponent) * negative
        }
    }
}

/// The derivative of the lower incomplete gamma function by `a`, divided by `x^a exp(-x) / Γ(a)`.
///
/// With a tiny imaginary part added to `a`, the imaginary part of its series or continued fraction is the derivative.
fn relative_gamma_slope(a: f64, x: f64) -> f64 {
    const NUDGE: f64 = 1e-40;
    // Enough for arguments up to about 10^7.
    const MAX_TERMS: u32 = 30_000;
    let nudged = Complex64::new(a, NUDGE);
    let is_minor = |change: Complex64, total: Complex64| {
        change.re.abs() <= f64::EPSILON * total.re.abs() && change.im.abs() <= f64::EPSILON * total.im.abs()
    };
    let slope = |factor: Complex64| factor.im / NUDGE + factor.re * (x.ln() - xsf::digamma(a));
    let steps = (1..MAX_TERMS).map(f64::from).take_while(|_| a.is_finite() && x.is_finite());
    if x <= a + 1.0 {
        let (mut term, mut sum) = (nudged.inv(), nudged.inv());
        for step in steps {
            term *= x / (nudged + step);
            sum += term;
            if is_minor(term, sum) {
                return slope(sum);
            }
        }
    } else {
        // Steed's way to sum Legendre's fraction for the upper function.
        let mut ratio = (x + 1.0 - nudged).inv();
        let (mut term, mut sum) = (ratio, ratio);
        for step in steps {
            let (numerator, before) = (step * (nudged - step), ratio);
            ratio = (x + 2.0 * step + 1.0 - nudged + numerator * before).inv();
            term *= -numerator * before * ratio;
            sum += term;
            if is_minor(term, sum) {
                return -slope(sum);
            }
        }
    }
    f64::NAN
}

#[cfg(test)]
mod tests {
    use super::Special::LowerGamma;

    #[test]
    fn the_rough_incomplete_gamma_function_is_within_half_a_place_of_a_float32() {
        let sizes = || (0..400).map(|step| 104.0 * 0.93f64.powi(step));
        for (a, x) in sizes().flat_map(|a| sizes().chain([a + 3.99]).map(move |x| (a, x))) {
            let (rough, exact) = (LowerGamma.roughly_at([a, x, 0.0]), LowerGamma.at([a, x, 0.0]));
            assert!((rough - exact).abs() <= 3e-8 * exact + 1e-46, "P({a}, {x}) is {exact}, not {rough}");
        }
    }
}
