//! From an expression to text, spaced as HTCondor spaces it.

use std::fmt::{self, Display, Formatter, Write};

use super::{Compound, Expr, Name, Node, Value, operators::Operator};
use crate::printf;

/// The ways to write strings and reals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// That of submit files and ad files: a backslash escapes only a quote.
    Old,
    /// That of HTCondor's library, with the escapes of C.
    New,
    /// The new one, with reals that read back as they were.
    Exact,
}

fn quote(f: &mut Formatter, text: &str, mark: char, dialect: Dialect) -> fmt::Result {
    f.write_char(mark)?;
    let is_special = |c: char| c == mark || c.is_ascii_control() || (c == '\\' && dialect != Dialect::Old);
    for piece in text.split_inclusive(is_special) {
        let special = piece.chars().next_back().filter(|c| is_special(*c));
        f.write_str(&piece[..piece.len() - usize::from(special.is_some())])?;
        match special {
            Some('\n') => f.write_str("\\n")?,
            Some('\t') => f.write_str(if dialect == Dialect::Old { "\t" } else { "\\t" })?,
            Some(c) if c.is_ascii_control() => write!(f, "\\{:03o}", c as u8)?,
            Some(c) => write!(f, "\\{c}")?,
            None => {}
        }
    }
    f.write_char(mark)
}

fn real(f: &mut Formatter, real: f64, dialect: Dialect) -> fmt::Result {
    match dialect {
        _ if real.is_nan() => f.write_str("real(\"NaN\")"),
        _ if real.is_infinite() => write!(f, "real(\"{}INF\")", if real < 0.0 { "-" } else { "" }),
        _ if real == 0.0 || dialect == Dialect::Exact => write!(f, "{real:?}"),
        Dialect::New => f.write_str(&printf::exponential(real, 15).to_uppercase()),
        _ => {
            let text = printf::general(real, 16).to_uppercase();
            write!(f, "{text}{}", if text.contains(['.', 'E']) { "" } else { ".0" })
        }
    }
}

fn joined(f: &mut Formatter, between: &str, items: impl Iterator<Item = impl Display>) -> fmt::Result {
    items.enumerate().try_for_each(|(at, item)| write!(f, "{}{item}", if at > 0 { between } else { "" }))
}

fn list(f: &mut Formatter, items: impl Iterator<Item = impl Display>) -> fmt::Result {
    f.write_str("{ ").and_then(|()| joined(f, ",", items)).and_then(|()| f.write_str(" }"))
}

fn record<'a>(f: &mut Formatter, fields: impl Iterator<Item = (&'a Name, impl Display)>) -> fmt::Result {
    let fields = fields.map(|(name, value)| fmt::from_fn(move |f| write!(f, "{name} = {value}")));
    f.write_str("[ ").and_then(|()| joined(f, "; ", fields)).and_then(|()| f.write_str(" ]"))
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let is_reserved = ["true", "false", "undefined", "error", "is", "isnt"].iter().any(|word| self.is(word));
        if Self::is_plain(self) && !is_reserved { f.write_str(self) } else { quote(f, self, '\'', Dialect::New) }
    }
}

impl Value {
    /// The value as an expression.
    pub fn show(&self, dialect: Dialect) -> impl Display {
        fmt::from_fn(move |f| self.write(f, dialect))
    }

    fn write(&self, f: &mut Formatter, dialect: Dialect) -> fmt::Result {
        match self {
            Self::Undefined => f.write_str("undefined"),
            Self::Error => f.write_str("error"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Real(value) => real(f, *value, dialect),
            Self::Str(text) => quote(f, text, '"', dialect),
            Self::List(items) => list(f, items.iter().map(|item| item.show(dialect))),
            Self::Record(fields) => record(f, fields.iter().map(|(name, value)| (name, value.show(dialect)))),
        }
    }
}

impl Expr {
    /// The expression as text.
    pub fn show(&self, dialect: Dialect) -> impl Display {
        fmt::from_fn(move |f| match &self.0 {
            Node::Literal(value) => value.write(f, dialect),
            Node::Attribute(name) => name.fmt(f),
            Node::Compound(compound) => compound.write(f, dialect),
        })
    }
}

impl Compound {
    fn write<'a>(&'a self, f: &mut Formatter, dialect: Dialect) -> fmt::Result {
        let show = |expr: &'a Expr| expr.show(dialect);
        // A sign or a dot that touched a number would be read as a part of it.
        let gap = |expr: &Expr| if dialect == Dialect::Exact && expr.literal().is_some() { " " } else { "" };
        match self {
            Self::Parentheses(inner) => write!(f, "({})", show(inner)),
            Self::Unary(sign, operand) => write!(f, "{sign}{}{}", gap(operand), show(operand)),
            Self::Chain(first, rest) => {
                show(first).fmt(f)?;
                rest.iter().try_for_each(|(operator, operand)| {
                    let symbol = match (operator, dialect) {
                        (Operator::Is, Dialect::New) => "is",
                        (Operator::Isnt, Dialect::New) => "isnt",
                        _ => operator.symbol(),
                    };
                    write!(f, " {symbol} {}", show(operand))
                })
            }
            Self::Conditional(condition, yes, no) => write!(f, "{} ? {} : {}", show(condition), show(yes), show(no)),
            Self::Elvis(first, second) => write!(f, "{} ?: {}", show(first), show(second)),
            Self::Select(record, name) => write!(f, "{}{}.{name}", show(record), gap(record)),
            Self::Index(items, index) => write!(f, "{}[{}]", show(items), show(index)),
            Self::Call(name, arguments) => {
                write!(f, "{name}(").and_then(|()| joined(f, ",", arguments.iter().map(show)))?;
                f.write_char(')')
            }
            Self::List(items) => list(f, items.iter().map(show)),
            Self::Record(ad) => record(f, ad.0.iter().map(|(name, expr)| (name, show(expr)))),
        }
    }
}
