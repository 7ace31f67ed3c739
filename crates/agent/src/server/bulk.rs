//! Weighs a large body before it is read, since each small value takes many times its length in memory.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::api::{Code, Problem, Submission};

/// More than the arguments and variables that the kernel passes to a program.
const MOST_VALUES: u64 = 300_000;

/// Fifty for each job of the largest cluster.
const MOST_IN_ADS: u64 = 5_000_000;

/// The number of values in a JSON value. At the `TOP`, the lines of `each` are counted apart. In `ADS` a string is an
/// expression, which has a value for each operator.
struct Values<const TOP: bool, const ADS: bool>(u64);

/// The bytes of an expression that are neither in a string nor part of a word.
fn operators(text: &str) -> u64 {
    let (mut count, mut quote, mut bytes) = (0, None, text.bytes());
    while let Some(byte) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(_), _) => drop(quote.take_if(|quote| *quote == byte)),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, _) => count += u64::from(!byte.is_ascii_alphanumeric()),
        }
    }
    count
}

impl<'de, const TOP: bool, const ADS: bool> Deserialize<'de> for Values<TOP, ADS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(1))
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de, const TOP: bool, const ADS: bool> Visitor<'de> for Values<TOP, ADS> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(self.0 + if ADS { operators(text) } else { 0 }))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Values::<false, ADS>(count)) = items.next_element()? {
            self.0 += count;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            self.0 += if TOP && name == "each" {
                let Values::<false, false>(lines) = fields.next_value()?;
                if lines - 1 > Submission::MOST_LINES as u64 {
                    let most = Submission::MOST_LINES;
                    return Err(A::Error::custom(format_args!("`each` has more than {most} lines: split it")));
                }
                1
            } else {
                fields.next_value::<Values<false, ADS>>()?.0
            };
        }
        Ok(self)
    }
}

pub fn check(body: &[u8]) -> Result<(), Problem> {
    let Values::<true, false>(count) = serde_json::from_slice(body).map_err(|error| Code::Invalid.because(error))?;
    if count > MOST_VALUES {
        let why = format_args!("the request has more than {MOST_VALUES} values outside `each`: split it");
        return Err(Code::TooLarge.because(why));
    }
    Ok(())
}

pub fn check_ads(body: &[u8]) -> Result<(), Problem> {
    let Values::<false, true>(count) = serde_json::from_slice(body).map_err(|error| Code::Invalid.because(error))?;
    if count > MOST_IN_ADS {
        let why = format_args!("the cluster's ads have more than {MOST_IN_ADS} values and operators: split it");
        return Err(Code::TooLarge.because(why));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ad_weighs_as_much_as_its_expressions() {
        let (sum, text) = ("1+".repeat(MOST_IN_ADS as usize), r#"\"a\\\"'+\""#);
        assert_eq!(check_ads(format!(r#"{{"base": {{"A": "{text}+\"{sum}\""}}}}"#).as_bytes()), Ok(()));
        let refusal = check_ads(format!(r#"{{"base": {{"A": "{text}+{sum}1"}}}}"#).as_bytes()).unwrap_err();
        assert_eq!(refusal.code, Code::TooLarge);
    }

    #[test]
    fn only_each_may_be_long() {
        let body = |field: &str| format!(r#"{{"a": [1.5, null], "{field}": [{}""]}}"#, r#""","#.repeat(300_000));
        assert_eq!(check(body("each").as_bytes()), Ok(()));
        assert_eq!(check(body("x").as_bytes()).unwrap_err().code, Code::TooLarge);
    }
}
