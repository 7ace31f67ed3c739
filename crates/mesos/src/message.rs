//! A protobuf message in JSON, from which each field that is understood is taken. What then remains is refused.

use serde_json::{Map, Value};

use crate::{Refusal, Result};

#[derive(Debug)]
pub struct Message {
    /// Its name in the file, with a dot after it unless it is empty.
    prefix: String,
    fields: Map<String, Value>,
}

/// Protobuf's JSON may spell `task_id` as `taskId`.
fn snake_case(name: &str) -> String {
    let split = |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]);
    name.chars().flat_map(split).collect()
}

impl Message {
    pub fn new(path: String, value: Value) -> Result<Self> {
        let Value::Object(given) = value else {
            return Err(Refusal(format!("{} is not an object", if path.is_empty() { "it" } else { &path })));
        };
        let mut message = Self { prefix: if path.is_empty() { path } else { path + "." }, fields: Map::new() };
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            if message.fields.insert(snake_case(&name), value).is_some() {
                return Err(message.refuse(&name, "is given in two spellings: remove one"));
            }
        }
        Ok(message)
    }

    pub fn refuse(&self, field: &str, why: impl std::fmt::Display) -> Refusal {
        Refusal(format!("{}{} {why}", self.prefix, field.escape_debug()))
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    pub fn is_text(&self, field: &str) -> bool {
        self.fields.get(field).is_some_and(Value::is_string)
    }

    pub fn take(&mut self, field: &str) -> Option<Value> {
        self.fields.remove(field)
    }

    /// Drops fields that tell a scheduler something, and change nothing about how a task runs.
    pub fn ignore(&mut self, fields: &[&str]) {
        fields.iter().for_each(|field| _ = self.take(field));
    }

    /// Takes a field that can be honoured only with this value.
    pub fn only(&mut self, field: &str, allowed: impl Into<Value>) -> Result<()> {
        let allowed = allowed.into();
        match self.take(field).filter(|value| *value != allowed) {
            Some(value) => Err(self.refuse(field, format_args!("cannot be {value} here, only {allowed}"))),
            None => Ok(()),
        }
    }

    fn typed<T>(&mut self, field: &str, kind: &str, read: impl FnOnce(&Value) -> Option<T>) -> Result<Option<T>> {
        self.take(field)
            .map(|value| read(&value).ok_or_else(|| self.refuse(field, format_args!("is not {kind}"))))
            .transpose()
    }

    pub fn text(&mut self, field: &str) -> Result<Option<String>> {
        self.typed(field, "a string", |value| value.as_str().map(String::from))
    }

    pub fn required(&mut self, field: &str) -> Result<String> {
        self.text(field)?.ok_or_else(|| self.refuse(field, "is missing"))
    }

    pub fn texts(&mut self, field: &str) -> Result<Vec<String>> {
        let read = |value: &Value| value.as_array()?.iter().map(|it| it.as_str().map(String::from)).collect();
        self.typed(field, "a list of strings", read).map(Option::unwrap_or_default)
    }

    pub fn flag(&mut self, field: &str) -> Result<Option<bool>> {
        self.typed(field, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    /// One that is not negative. Protobuf's JSON may quote it, and must if it is `"Infinity"`.
    pub fn number(&mut self, field: &str) -> Result<Option<f64>> {
        let read = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|it| *it >= 0.0);
        self.typed(field, "a number of at least 0", read)
    }

    pub fn whole<T: TryFrom<u64>>(&mut self, field: &str) -> Result<Option<T>> {
        let read = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok();
        self.typed(field, "a whole number in its range", read)
    }

    fn read<T>(path: String, value: Value, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut inner = Self::new(path, value)?;
        read(&mut inner).and_then(|result| inner.finish().map(|()| result))
    }

    /// Reads a message inside this one, to its end.
    pub fn inner<T>(&mut self, field: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.take(field).map(|value| Self::read(format!("{}{field}", self.prefix), value, read)).transpose()
    }

    /// Reads each message of a list.
    pub fn each<T>(&mut self, field: &str, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = match self.take(field) {
            None => Vec::new(),
            Some(Value::Array(items)) => items,
            Some(_) => return Err(self.refuse(field, "is not a list")),
        };
        let path = |index| format!("{}{field}[{index}]", self.prefix);
        items.into_iter().enumerate().map(|(index, item)| Self::read(path(index), item, &mut read)).collect()
    }

    /// An empty list asks for nothing.
    pub fn finish(self) -> Result<()> {
        let unread = self.fields.iter().find(|(_, value)| value.as_array().is_none_or(|list| !list.is_empty()));
        unread.map_or(Ok(()), |(field, _)| {
            Err(self.refuse(field, "cannot be honoured: check its spelling, or remove it"))
        })
    }
}
