//! Exact numbers: parsing, and division with a choice of rounding.

use datafusion::arrow::datatypes::i256;

/// The most digits that 256 bits always hold.
const MAX_DIGITS: u32 = 76;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    /// A tie goes away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

pub(super) fn power_of_ten(exponent: u32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent)
}

/// `None` if the divisor is zero.
pub(super) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Option<i256> {
    let quotient = match (dividend.to_i128(), divisor.to_i128()) {
        (Some(dividend), Some(divisor)) if divisor != -1 => i256::from_i128(dividend.checked_div(divisor)?),
        _ => dividend.checked_div(divisor)?,
    };
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let goes_away_from_zero = remainder != i256::ZERO
        && match rounding {
            Rounding::Nearest => remainder >= divisor.wrapping_abs().wrapping_sub(remainder),
            Rounding::TowardZero => false,
            Rounding::Down => is_negative,
            Rounding::Up => !is_negative,
        };
    match goes_away_from_zero {
        true => quotient.checked_add(if is_negative { i256::MINUS_ONE } else { i256::ONE }),
        false => Some(quotient),
    }
}

/// The number `unscaled / 10^scale`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Exact {
    pub unscaled: i256,
    pub scale: i32,
}

impl Exact {
    pub fn new(unscaled: i128, scale: impl Into<i32>) -> Self {
        Self { unscaled: i256::from_i128(unscaled), scale: scale.into() }
    }

    /// Reads a number such as `-1.50` or `2e3`. Spaces around it are ignored.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = || digits().skip_while(|&digit| digit == b'0');
        let mut unscaled = i256::ZERO;
        for digit in significant().take(MAX_DIGITS as usize) {
            unscaled = unscaled * i256::from_i128(10) + i256::from_i128((digit - b'0').into());
        }
        let dropped = i32::try_from(significant().skip(MAX_DIGITS as usize).count()).ok()?;
        let scale = i32::try_from(fraction.len()).ok()? - dropped - i32::from(exponent);
        Some(Self { unscaled: if mantissa.starts_with('-') { -unscaled } else { unscaled }, scale })
    }

    /// The unscaled value at another scale. `None` if it needs more than 256 bits.
    pub fn rescale(self, scale: i32, rounding: Rounding) -> Option<i256> {
        let shift = scale.abs_diff(self.scale);
        if self.unscaled == i256::ZERO || shift == 0 {
            Some(self.unscaled)
        } else if scale > self.scale {
            self.unscaled.checked_mul(power_of_ten(shift)?)
        } else if shift > MAX_DIGITS {
            // Less than a tenth of a unit is left.
            divide(self.unscaled.signum(), i256::from_i128(10), rounding)
        } else {
            divide(self.unscaled, power_of_ten(shift)?, rounding)
        }
    }
}
