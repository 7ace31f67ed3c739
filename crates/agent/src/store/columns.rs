//! How values are kept in columns.

use jiff::Timestamp;
use jobcell::{Outcome, Report};
use rusqlite::{
    Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IntoDeserializer},
};

use crate::place::Slice;

/// A value as JSON. One that cannot be read comes back as `None`, so that it harms only its own job.
pub struct Json<T>(pub Option<T>);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let json = self.0.as_ref().map(serde_json::to_string).transpose();
        json.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Ok(Self(value.as_bytes().ok().and_then(|json| serde_json::from_slice(json).ok())))
    }
}

/// A value by the word that it is in JSON.
pub struct Word<T>(pub T);

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        T::deserialize(value.as_str()?.into_deserializer())
            .map(Self)
            .map_err(FromSqlError::other::<serde::de::value::Error>)
    }
}

pub struct Time(pub Timestamp);

impl ToSql for Time {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.as_microsecond().into_sql(column)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Timestamp::from_microsecond(value.as_i64()?).map(Self).map_err(FromSqlError::other)
    }
}

/// The columns `batch`, `first` and `last`, from column `at` on.
pub fn slice(row: &Row, at: usize) -> rusqlite::Result<Slice> {
    Ok(Slice { batch: row.get(at)?, first: row.get(at + 1)?, last: row.get(at + 2)? })
}

pub fn report(row: &Row, at: usize) -> rusqlite::Result<Option<Report>> {
    let damaged = || Report::unmeasured(Outcome::Lost, 125, "lost: its report in the agent's store is damaged");
    Ok(row.get::<_, Option<Json<Report>>>(at)?.map(|json| json.0.unwrap_or_else(damaged)))
}
