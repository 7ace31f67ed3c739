use std::{
    ffi::{OsStr, OsString},
    fmt::{self, Write},
    ops::Deref,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
    str::FromStr,
};

use super::{InvalidValue, invalid, stored_as_text};

/// An argument, a path or a variable: any bytes but NUL.
///
/// In JSON and TOML it is a string, where a byte that is not UTF-8 is written as NUL and two hex digits
/// (`"\u0000ff"`). `Display` is for people: it keeps to one line, and escapes what a terminal would obey.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(pub OsString);

impl Text {
    /// A copy of `text`.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }

    /// Any bytes as `Display` shows a `Text`.
    pub fn show(bytes: &[u8]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            for chunk in bytes.utf8_chunks() {
                for c in chunk.valid().chars() {
                    if c.is_control() { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
                }
                chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
            }
            Ok(())
        })
    }

    /// A message that may quote its input, without the middle if it has more than 1,000 bytes. Its end has the fix.
    pub fn brief(message: impl fmt::Display) -> String {
        const HALF: usize = 498;
        let message = message.to_string();
        if message.len() <= 1000 {
            return message;
        }
        let (head, tail) = (message.floor_char_boundary(HALF), message.ceil_char_boundary(message.len() - HALF));
        format!("{}…{}", &message[..head], &message[tail..])
    }

    pub(crate) fn stored(&self) -> impl fmt::Display {
        Self::store(self.0.as_bytes())
    }

    /// Any bytes as a `Text` is stored.
    pub(crate) fn store(bytes: &[u8]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            bytes.utf8_chunks().try_for_each(|chunk| {
                f.write_str(chunk.valid())?;
                chunk.invalid().iter().try_for_each(|byte| write!(f, "\0{byte:02x}"))
            })
        })
    }
}

impl Deref for Text {
    type Target = OsStr;

    fn deref(&self) -> &OsStr {
        &self.0
    }
}

impl std::borrow::Borrow<OsStr> for Text {
    fn borrow(&self) -> &OsStr {
        &self.0
    }
}

impl AsRef<OsStr> for Text {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl AsRef<Path> for Text {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl FromStr for Text {
    type Err = InvalidValue;

    /// Reads the stored form.
    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let mut parts = text.split('\0');
        let mut bytes = Vec::from(parts.next().unwrap_or_default());
        for part in parts {
            let byte = part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()).filter(|byte| !byte.is_ascii());
            bytes.push(byte.ok_or_else(|| invalid("a program cannot be given a NUL character: remove it"))?);
            bytes.extend(&part.as_bytes()[2..]);
        }
        Ok(Self(OsString::from_vec(bytes)))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Self::show(self.0.as_bytes()).fmt(f)
    }
}

stored_as_text!(Text, "string", "a string; a byte that is not UTF-8 is NUL and two hex digits", Text::stored);
