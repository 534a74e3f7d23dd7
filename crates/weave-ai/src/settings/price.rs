use crate::AiError;

/// What a model costs.
#[derive(Debug, Clone, PartialEq)]
pub struct Price(Rate);

/// In dollars.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Rate {
    MillionTokens { input: f64, output: f64 },
    Second(f64),
}

impl Price {
    /// In dollars per million tokens, as providers list it.
    pub fn per_million_tokens(input: f64, output: f64) -> Result<Self, AiError> {
        Ok(Self(Rate::MillionTokens { input: dollars(input)?, output: dollars(output)? }))
    }

    /// In dollars per second of a video or of a spoken session.
    pub fn per_second(price: f64) -> Result<Self, AiError> {
        Ok(Self(Rate::Second(dollars(price)?)))
    }

    pub(crate) fn micros_of_seconds(&self, seconds: u32) -> Option<u64> {
        let Rate::Second(price) = self.0 else { return None };
        Some((f64::from(seconds) * price * 1e6).round() as u64)
    }

    pub(crate) fn micros(&self, (read, written): (u64, u64)) -> Option<u64> {
        let Rate::MillionTokens { input, output } = self.0 else { return None };
        Some((read as f64 * input + written as f64 * output).ceil() as u64)
    }
}

fn dollars(amount: f64) -> Result<f64, AiError> {
    let fits = amount.is_finite() && amount >= 0.0;
    fits.then_some(amount).ok_or_else(|| AiError::invalid("a price is a number of dollars, 0 or more"))
}
