use std::{fmt, os::unix::ffi::OsStrExt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Text;

/// The first `N` bytes of a name, which may be any but NUL. It is stored and shown as a [`Text`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShortName<const N: usize = 15>([u8; N]);

impl<const N: usize> ShortName<N> {
    /// The bytes, up to a NUL.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

impl<const N: usize> Default for ShortName<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> FromIterator<u8> for ShortName<N> {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Self {
        let mut name = Self::default();
        name.0.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        name
    }
}

impl<const N: usize> fmt::Display for ShortName<N> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Text::show(self.bytes()).fmt(f)
    }
}

impl<const N: usize> Serialize for ShortName<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Text::store(self.bytes()))
    }
}

impl<'de, const N: usize> Deserialize<'de> for ShortName<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(|text| text.as_bytes().iter().copied().collect())
    }
}

#[cfg(feature = "schema")]
impl<const N: usize> schemars::JsonSchema for ShortName<N> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ShortName".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        generator.subschema_for::<Text>()
    }
}
