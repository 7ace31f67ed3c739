use std::{fmt, str::FromStr};

use crate::values::{InvalidValue, invalid, stored_as_text};

/// The name of a member: up to 64 letters, digits, dots, hyphens and underscores, the first not a dot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberName(String);

impl MemberName {
    /// That of a job which is its own one member.
    pub(super) fn job() -> Self {
        Self("job".into())
    }

    /// It is also a file's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for MemberName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let name = (is_plain && (1..=64).contains(&text.len()) && !text.starts_with('.')).then(|| Self(text.into()));
        name.ok_or_else(|| invalid("a member's name is 1 to 64 letters, digits, dots, hyphens and underscores"))
    }
}

impl fmt::Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

stored_as_text!(MemberName, "string", "up to 64 letters, digits, dots, hyphens and underscores");
