//! The values that users type. Each has one parser, which serves the command line and spec files alike.

mod cpu;
mod mount;
mod network;
mod rlimit;
mod signal;
mod size;
mod span;
mod text;

pub use cpu::{CpuSet, Cpus};
pub use mount::{Device, Rootfs, Volume, VolumeSource};
pub use network::{Network, Port};
pub use rlimit::{Resource, Rlimit};
pub use signal::Signal;
pub use size::{Bandwidth, Size};
pub use span::Span;
pub use text::Text;

use std::{fmt, marker::PhantomData, str::FromStr};

/// Why a value was refused, with the way to write it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

pub(crate) fn invalid(why: impl Into<String>) -> InvalidValue {
    InvalidValue(why.into())
}

/// Splits `1.5h30m` into `1.5` and `h30m`.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// `number` times `unit`, rounded down, without the error of floating point. `None` if it is no decimal or too large.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 {
        return None;
    }
    let mut value = 0u128;
    for digit in digits {
        value = value.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())?;
    }
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (value.checked_mul(unit.into())? / divisor).try_into().ok()
}

/// Reads a string, or a number as if it had been typed, with the value's own parser.
pub(crate) struct Parse<T>(pub(crate) PhantomData<T>, pub(crate) &'static str);

impl<T: FromStr<Err = InvalidValue>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.1)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Stores a value as the text that `$show` gives, and reads it back through `FromStr`.
macro_rules! stored_as_text {
    ($type:ident, $json:tt, $about:literal, $show:expr) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(&$show(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($crate::values::Parse(std::marker::PhantomData, $about))
            }
        }

        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": $json, "description": $about })
            }
        }
    };
    ($type:ident, $json:tt, $about:literal) => {
        stored_as_text!($type, $json, $about, std::convert::identity);
    };
}
pub(crate) use stored_as_text;
