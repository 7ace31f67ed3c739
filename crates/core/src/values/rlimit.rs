use std::{fmt, str::FromStr};

use super::{InvalidValue, Size, Span, invalid, stored_as_text};

/// What a resource is counted in.
enum Unit {
    Bytes,
    Seconds,
    Count,
}

macro_rules! resources {
    ($($variant:ident $name:literal $unit:ident,)*) => {
        /// A resource of `setrlimit(2)`, under the name that `prlimit(1)` gives it.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Resource {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Resource {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that users type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            const fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit,)* }
            }
        }
    };
}

resources! {
    As "as" Bytes,
    Core "core" Bytes,
    Cpu "cpu" Seconds,
    Data "data" Bytes,
    Fsize "fsize" Bytes,
    Memlock "memlock" Bytes,
    Msgqueue "msgqueue" Bytes,
    Nice "nice" Count,
    Nofile "nofile" Count,
    Nproc "nproc" Count,
    Rtprio "rtprio" Count,
    Rttime "rttime" Count,
    Sigpending "sigpending" Count,
    Stack "stack" Bytes,
}

/// A limit on each process of a job, written `NAME=SOFT[:HARD]`, such as `nofile=1024:4096` or `stack=8M`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rlimit {
    /// What is limited.
    pub resource: Resource,
    /// The limit in force; `None` is unlimited.
    pub soft: Option<u64>,
    /// How far the job may raise it; `None` is unlimited.
    pub hard: Option<u64>,
}

impl Resource {
    fn parse_limit(self, text: &str) -> Result<Option<u64>, InvalidValue> {
        let text = text.trim();
        if ["unlimited", "infinity", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(None);
        }
        Ok(Some(match self.unit() {
            Unit::Bytes => text.parse::<Size>()?.bytes(),
            Unit::Seconds => text.parse::<Span>()?.0.as_secs_f64().ceil() as u64,
            Unit::Count => text.parse().map_err(|_| invalid("the limit is a whole number or 'unlimited'"))?,
        }))
    }
}

impl FromStr for Rlimit {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (name, limits) =
            text.split_once('=').ok_or_else(|| invalid("an rlimit is NAME=SOFT[:HARD], such as nofile=1024"))?;
        let name = name.trim().to_ascii_lowercase();
        let name = name.strip_prefix("rlimit_").unwrap_or(&name);
        let resource = *Resource::ALL.iter().find(|resource| resource.name() == name).ok_or_else(|| {
            let names: Vec<_> = Resource::ALL.iter().map(|resource| resource.name()).collect();
            invalid(format!("the rlimits are {}", names.join(", ")))
        })?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let (soft, hard) = (resource.parse_limit(soft)?, resource.parse_limit(hard)?);
        if soft.unwrap_or(u64::MAX) > hard.unwrap_or(u64::MAX) {
            return Err(invalid("the soft limit is above the hard one: write NAME=SOFT:HARD"));
        }
        Ok(Self { resource, soft, hard })
    }
}

impl fmt::Display for Rlimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.resource.name())?;
        for (separator, limit) in [('=', self.soft), (':', self.hard)] {
            match (limit, self.resource.unit()) {
                (None, _) => write!(f, "{separator}unlimited")?,
                (Some(bytes), Unit::Bytes) => write!(f, "{separator}{}", Size::from_bytes(bytes).exact())?,
                (Some(number), _) => write!(f, "{separator}{number}")?,
            }
        }
        Ok(())
    }
}

stored_as_text!(Rlimit, "string", "a limit on each process, NAME=SOFT[:HARD], such as \"nofile=1024\"");
