//! What `--dry-run --json` prints.

use std::collections::BTreeMap;

use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};

use super::Description;
use crate::{
    classad::{Ad, Dialect, Expr, Value},
    words,
};

#[rustfmt::skip]
const EVALUATED: [&str; 15] = [
    "ProcId", "JobUniverse", "Cmd", "Iwd", "In", "Out", "Err", "UserLog", "RequestCpus", "RequestMemory", "RequestDisk",
    "TransferInput", "TransferOutput", "TransferOutputRemaps", "ShouldTransferFiles",
];
#[rustfmt::skip]
const RAW: [&str; 14] = [
    "Args", "Arguments", "RequestMemory", "RequestDisk", "RequestGPUs", "MinHosts", "MaxHosts", "JobMaxRetries",
    "OnExitRemove", "OnExitHold", "PeriodicHold", "PeriodicRelease", "PeriodicRemove", "RetryRequestMemory",
];

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Undefined | Self::Error => serializer.serialize_none(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Int(value) => value.serialize(serializer),
            Self::Real(value) => value.serialize(serializer),
            Self::Str(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter()),
            Self::Record(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (&**name, value))),
        }
    }
}

struct Shown<'a>(&'a Expr, Dialect);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.show(self.1))
    }
}

/// An ad, and the names that the file has set with `+`.
struct Job<'a>(Ad, &'a [String]);

impl Serialize for Job<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (ad, mut map) = (&self.0, serializer.serialize_map(None)?);
        for name in EVALUATED {
            match ad.get(name).map(|expr| (expr, ad.eval(expr))) {
                Some((expr, Value::Undefined | Value::Error)) => {
                    map.serialize_entry(name, &BTreeMap::from([("unevaluated", Shown(expr, Dialect::New))]))?;
                }
                other => map.serialize_entry(name, &other.map(|(_, value)| value))?,
            }
        }
        map.serialize_entry("argv", &words::arguments(ad).map_err(S::Error::custom)?)?;
        map.serialize_entry("environment", &words::environment(ad).map_err(S::Error::custom)?)?;
        let shown = |name, dialect| Some((name, Shown(ad.get(name)?, dialect)));
        map.serialize_entry(
            "custom",
            &BTreeMap::from_iter(self.1.iter().filter_map(|name| shown(&**name, Dialect::New))),
        )?;
        map.serialize_entry("raw", &BTreeMap::from_iter(RAW.into_iter().filter_map(|name| shown(name, Dialect::Old))))?;
        map.end()
    }
}

struct Jobs<'a>(&'a Description);

impl Serialize for Jobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.cluster.ads().map(|ad| Job(ad, &self.0.custom)))
    }
}

impl Serialize for Description {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.cluster.jobs.len())?;
        map.serialize_entry("jobs", &Jobs(self))?;
        map.end()
    }
}
