//! The functions whose arguments are all evaluated. Throughout, `None` stands for `error`.

mod numbers;
mod strings;

use super::{
    Value::{self, *},
    eval::Frame,
    operators::Operator,
};

/// `name` is in lower case.
pub fn call(frame: &Frame, name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("isundefined", [value]) => matches!(value, Undefined).into(),
        ("iserror", [value]) => matches!(value, Error).into(),
        ("isboolean", [value]) => matches!(value, Bool(_)).into(),
        ("isinteger", [value]) => matches!(value, Int(_)).into(),
        ("isreal", [value]) => matches!(value, Real(_)).into(),
        ("isstring", [value]) => matches!(value, Str(_)).into(),
        ("islist", [value]) => matches!(value, List(_)).into(),
        ("isclassad", [value]) => matches!(value, Record(_)).into(),
        ("debug", [value]) => value.clone(),
        ("time" | "currenttime", []) => crate::now().into(),

        ("size" | "int" | "real" | "bool" | "string" | "sum" | "avg" | "min" | "max", [Undefined]) => Undefined,
        ("size", [Str(text)]) => Int(text.len() as i64),
        ("size", [List(items)]) => Int(items.len() as i64),
        ("size", [Record(fields)]) => Int(fields.len() as i64),
        ("member", [Undefined, _] | [_, Undefined]) | ("identicalmember", [_, Undefined]) => Undefined,
        ("member" | "identicalmember", [List(_) | Record(_), _]) | ("member", [Error, _]) => return None,
        ("member" | "identicalmember", [value, List(items)]) => {
            frame.spend(value.weight() * items.len())?;
            let operator = if name == "member" { Operator::Equal } else { Operator::Is };
            items.iter().any(|item| operator.apply(item, value) == Bool(true)).into()
        }
        ("anycompare" | "allcompare", [Undefined, _, _] | [Str(_), Undefined, _]) => Undefined,
        ("anycompare" | "allcompare", [Str(symbol), List(items), value]) => {
            frame.spend(value.weight() * items.len())?;
            let symbol = match &**symbol {
                "is" => "=?=",
                "isnt" => "=!=",
                symbol => symbol,
            };
            let operator =
                Operator::starting(symbol).filter(|it| it.symbol() == symbol && matches!(it.level(), 5 | 6))?;
            let mut results = items.iter().map(|item| operator.apply(item, value) == Bool(true));
            Bool(if name == "anycompare" { results.any(|it| it) } else { results.all(|it| it) })
        }
        _ => return numbers::call(name, arguments).or_else(|| strings::call(frame, name, arguments)),
    })
}
