//! The ways to name jobs.

use std::{fmt, str::FromStr};

use super::{Code, Problem, Target};

const MOST_INDEX: u32 = 999_999_999;
const NAMES: &str = "a name is up to 128 letters, digits, '.', '_' and '-', and begins with a letter or digit";

/// A name that a user gave to a submission or to a consumer of events.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    /// The name as it is written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let why = if !jobcell::Volume::is_name(text) {
            NAMES
        } else if number::<u128>(text).is_some() || text == "all" {
            "numbers are the agent's own ids, and 'all' means every job: put a word in front, as in job-12"
        } else {
            return Ok(Self(text.into()));
        };
        Err(Code::Invalid.because(why))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The name of a volume, which unlike a [`Name`] may be a number.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VolumeName(pub(crate) String);

impl FromStr for VolumeName {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        jobcell::Volume::is_name(text).then(|| Self(text.into())).ok_or_else(|| Code::Invalid.because(NAMES))
    }
}

impl fmt::Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Digits alone, with no sign.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

/// Consecutive indexes of an array, written `1-100`, or `7` for one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Indexes {
    /// The lowest.
    pub first: u32,
    /// The highest.
    pub last: u32,
}

impl Indexes {
    /// How many there are.
    pub fn count(self) -> u64 {
        u64::from(self.last - self.first) + 1
    }
}

impl FromStr for Indexes {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match number(first).zip(number(last)) {
            Some((first, last)) if first <= last && last <= MOST_INDEX => Ok(Self { first, last }),
            _ => Err(Code::Invalid.because(format!("indexes are FIRST-LAST from 0 to {MOST_INDEX}, such as 1-100"))),
        }
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.first == self.last { write!(f, "{}", self.first) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

/// All that one submission queued: a job, or an array of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BatchId {
    /// By the number that the agent gave it.
    Number(i64),
    /// By the name that the caller gave it.
    Name(Name),
}

/// A job (`7`, `nightly`), one job of an array (`7:3`), a part of an array (`7:1-100`) or all of it (`7`).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobId {
    /// The submission.
    pub batch: BatchId,
    /// Which of its jobs; all by default.
    pub indexes: Option<Indexes>,
}

impl FromStr for JobId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let malformed = |_| Code::Invalid.because("an id is a number or a name, such as 7, nightly, 7:3 or 7:1-100");
        let (batch, indexes) = text.split_once(':').map_or((text, None), |(batch, indexes)| (batch, Some(indexes)));
        let batch = match number(batch) {
            Some(number) => BatchId::Number(number),
            None => BatchId::Name(batch.parse().map_err(malformed)?),
        };
        Ok(Self { batch, indexes: indexes.map(str::parse).transpose().map_err(malformed)? })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.batch {
            BatchId::Number(number) => write!(f, "{number}")?,
            BatchId::Name(name) => write!(f, "{name}")?,
        }
        self.indexes.map_or(Ok(()), |indexes| write!(f, ":{indexes}"))
    }
}

/// The jobs that a request is about.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Selector {
    /// Every job that the caller may see, written `all`.
    #[default]
    All,
    /// Those of one id.
    Id(JobId),
}

impl FromStr for Selector {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text == "all" { Ok(Self::All) } else { text.parse().map(Self::Id) }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Id(id) => id.fmt(f),
        }
    }
}

/// A place in a job's output, which stays right when a size cap rotates the files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogCursor {
    /// Tells the files of one stream apart; 0 is the oldest that is left.
    pub file: u64,
    /// Bytes from the beginning of that file.
    pub offset: u64,
}

impl FromStr for LogCursor {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let cursor = text.split_once('-').and_then(|(file, offset)| number(file).zip(number(offset)));
        let (file, offset) = cursor.ok_or_else(|| Code::Invalid.because("pass a Jobcell-Next header as it came"))?;
        Ok(Self { file, offset })
    }
}

impl fmt::Display for LogCursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.file, self.offset)
    }
}

/// Makes a type a string in JSON, in queries and in paths.
macro_rules! strings {
    ($($type:ident $pattern:literal $about:literal,)*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "pattern": $pattern, "description": $about })
            }
        }

        impl Target for $type {
            fn from_segment(segment: &str) -> Result<Self, Problem> {
                segment.parse()
            }

            fn segment(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

strings! {
    Name "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$" "a name, which is neither a number nor \"all\"",
    VolumeName "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$" "the name of a volume",
    Indexes "^[0-9]+(-[0-9]+)?$" "indexes of an array, such as \"1-100\"",
    JobId "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}(:[0-9]+(-[0-9]+)?)?$" "an id, such as \"7\", \"nightly\", \"7:3\" or \"7:1-100\"",
    Selector "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}(:[0-9]+(-[0-9]+)?)?$" "an id such as \"7\", \"7:3\" or \"7:1-100\", or \"all\"",
    LogCursor "^[0-9]+-[0-9]+$" "a place in a job's output",
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_is_never_taken_for_a_number_an_index_or_a_path() {
        for text in ["", "12", "all", "a:1", "../a", ".a", "-a", "a b", &"a".repeat(129)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
        let id: JobId = "v1.2:3-4".parse().unwrap();
        assert_eq!(id.batch, BatchId::Name("v1.2".parse().unwrap()));
        assert_eq!(id.indexes, Some(Indexes { first: 3, last: 4 }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_selector_reads_back_as_it_was_shown(text in "[al0-2.+-]{0,4}(:[0-2+-]{0,4})?") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
