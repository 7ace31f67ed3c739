//! ClassAds: expressions over named attributes, in which `undefined` and `error` are values.

mod eval;
mod functions;
mod operators;
mod parse;
mod print;

use std::{cmp::Ordering, fmt, sync::Arc};

pub use eval::Scope;
pub use parse::SyntaxError;
pub use print::Dialect;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What an expression evaluates to.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Value {
    Undefined,
    Error,
    Bool(bool),
    Int(i64),
    Real(f64),
    Str(Arc<str>),
    List(Arc<[Value]>),
    Record(Arc<[(Name, Value)]>),
}

impl Value {
    /// Its truth, if it is a boolean or a number.
    pub fn truth(&self) -> Option<bool> {
        self.real().map(|number| number != 0.0)
    }

    /// Its number, if it is a boolean or a number.
    pub fn real(&self) -> Option<f64> {
        match *self {
            Self::Bool(value) => Some(f64::from(u8::from(value))),
            Self::Int(value) => Some(value as f64),
            Self::Real(value) => Some(value),
            _ => None,
        }
    }

    /// The same without its fraction.
    pub fn int(&self) -> Option<i64> {
        if let Self::Int(value) = *self { Some(value) } else { self.real().map(|real| real as i64) }
    }

    /// Its text, if it is a string.
    pub fn str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    /// A string as it is, and anything else as it is written.
    pub fn to_text(&self) -> String {
        self.str().map_or_else(|| self.show(Dialect::Old).to_string(), Into::into)
    }
}

macro_rules! values {
    ($($type:ty => $variant:ident,)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

values! { bool => Bool, i64 => Int, i32 => Int, u32 => Int, f64 => Real, &str => Str, String => Str, Vec<Value> => List, }

/// The name of an attribute or a function. Letter case is kept, and never compared.
#[derive(Debug, Clone)]
pub struct Name(Arc<str>);

impl Name {
    /// Whether it is `other` in any letter case.
    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }

    /// Whether `text` can be written as a name without quotes.
    pub fn is_plain(text: &str) -> bool {
        text.starts_with(|c: char| !c.is_ascii_digit()) && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.is(other)
    }
}

/// Orders texts as `strcasecmp` does.
fn compare_folded(a: &str, b: &str) -> Ordering {
    a.bytes().map(|c| c.to_ascii_lowercase()).cmp(b.bytes().map(|c| c.to_ascii_lowercase()))
}

/// The order of an ad's attributes: by length first, which settles most comparisons.
fn order(a: &str, b: &str) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| if a == b { Ordering::Equal } else { compare_folded(a, b) })
}

/// An expression, with its parentheses as they were written.
#[derive(Debug, Clone, PartialEq)]
pub struct Expr(Node);

#[derive(Debug, Clone, PartialEq)]
enum Node {
    Literal(Value),
    Attribute(Name),
    /// Anything else is shared, so that an ad is cheap to copy.
    Compound(Arc<Compound>),
}

#[derive(Debug, PartialEq)]
enum Compound {
    Parentheses(Expr),
    Unary(char, Expr),
    /// Operators of one precedence, from left to right. Being flat, a long chain needs no deep recursion.
    Chain(Expr, Vec<(operators::Operator, Expr)>),
    Conditional(Expr, Expr, Expr),
    Elvis(Expr, Expr),
    Select(Expr, Name),
    Index(Expr, Expr),
    Call(Name, Vec<Expr>),
    List(Vec<Expr>),
    Record(Ad),
}

impl<T: Into<Value>> From<T> for Expr {
    fn from(value: T) -> Self {
        Self(Node::Literal(value.into()))
    }
}

impl From<Compound> for Expr {
    fn from(compound: Compound) -> Self {
        Self(Node::Compound(Arc::new(compound)))
    }
}

impl Expr {
    /// Its value, if it is written as one.
    pub fn literal(&self) -> Option<&Value> {
        if let Node::Literal(value) = &self.0 { Some(value) } else { None }
    }

    fn compound(&self) -> Option<&Compound> {
        if let Node::Compound(compound) = &self.0 { Some(compound) } else { None }
    }

    /// The expressions that `&&` joins at its top.
    pub fn clauses(&self) -> Vec<&Self> {
        match self.compound() {
            Some(Compound::Parentheses(inner)) => inner.clauses(),
            Some(Compound::Chain(first, rest)) if rest[0].0 == operators::Operator::And => {
                [first].into_iter().chain(rest.iter().map(|(_, clause)| clause)).flat_map(Self::clauses).collect()
            }
            _ => vec![self],
        }
    }
}

/// Named expressions.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ad(Vec<(Name, Expr)>);

impl Ad {
    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| order(own, name))
    }

    /// An attribute's expression.
    pub fn get(&self, name: &str) -> Option<&Expr> {
        self.find(name).ok().map(|at| &self.0[at].1)
    }

    /// Adds or replaces an attribute.
    pub fn set(&mut self, name: &str, value: impl Into<Expr>) {
        match self.find(name) {
            Ok(at) => self.0[at].1 = value.into(),
            Err(at) => self.0.insert(at, (name.into(), value.into())),
        }
    }

    /// Takes an attribute out.
    pub fn remove(&mut self, name: &str) -> Option<Expr> {
        self.find(name).ok().map(|at| self.0.remove(at).1)
    }

    /// Its attributes, in no useful order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Expr)> {
        self.0.iter().map(|(name, expr)| (&**name, expr))
    }

    /// Evaluates an expression with this as `MY`.
    pub fn eval(&self, expr: &Expr) -> Value {
        Scope::new(self, None).eval(expr)
    }

    /// An attribute's value.
    pub fn value(&self, name: &str) -> Value {
        self.get(name).map_or(Value::Undefined, |expr| self.eval(expr))
    }

    /// An attribute's value, if it is a string.
    pub fn text(&self, name: &str) -> Option<String> {
        self.value(name).str().map(Into::into)
    }

    /// An attribute's value, if it is a string that is not empty.
    pub fn given(&self, name: &str) -> Option<String> {
        self.text(name).filter(|text| !text.is_empty())
    }

    /// An attribute's value, if it is a number.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.value(name).int()
    }

    /// Whether an attribute is true.
    pub fn holds(&self, name: &str) -> bool {
        self.value(name).truth() == Some(true)
    }

    /// Whether an attribute is false.
    pub fn denies(&self, name: &str) -> bool {
        self.value(name).truth() == Some(false)
    }

    /// What [`Ad::patched`] needs to make this from `base`. An attribute to remove is `undefined` in it.
    pub fn changes_from(&self, base: &Self) -> Self {
        let (mut changes, mut old) = (Vec::new(), base.0.iter().peekable());
        let removed = |(name, _): &(Name, Expr)| (name.clone(), Expr::from(Value::Undefined));
        for own in &self.0 {
            changes.extend(std::iter::from_fn(|| old.next_if(|(name, _)| order(name, &own.0).is_lt())).map(removed));
            if old.next_if(|(name, _)| *name == own.0).is_none_or(|(_, expr)| *expr != own.1) {
                changes.push(own.clone());
            }
        }
        changes.extend(old.map(removed));
        Self(changes)
    }

    /// This with the changes made.
    pub fn patched(&self, changes: &Self) -> Self {
        let mut ad = self.clone();
        for (name, expr) in changes.iter() {
            match expr.literal() {
                Some(Value::Undefined) if ad.remove(name).is_some() => {}
                _ => ad.set(name, expr.clone()),
            }
        }
        ad
    }
}

impl FromIterator<(Name, Expr)> for Ad {
    /// Of two attributes with one name, the later counts.
    fn from_iter<I: IntoIterator<Item = (Name, Expr)>>(attributes: I) -> Self {
        let mut all: Vec<_> = attributes.into_iter().collect();
        all.reverse();
        all.sort_by(|(a, _), (b, _)| order(a, b));
        all.dedup_by(|later, first| later.0 == first.0);
        Self(all)
    }
}

impl fmt::Display for Ad {
    /// One `Name = expression` to a line, in alphabetical order, as in `condor_q -long`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by(|a, b| compare_folded(&a.0, &b.0));
        sorted.iter().try_for_each(|(name, expr)| writeln!(f, "{name} = {}", expr.show(Dialect::Old)))
    }
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.show(Dialect::Exact))
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?, Dialect::Exact).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Ad {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Ad {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let attributes = std::collections::BTreeMap::<String, Expr>::deserialize(deserializer)?;
        Ok(attributes.into_iter().map(|(name, expr)| (Name(name.into()), expr)).collect())
    }
}
