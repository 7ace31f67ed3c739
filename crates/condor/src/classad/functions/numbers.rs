//! Conversions and arithmetic.

use crate::classad::{
    Value::{self, *},
    operators::Operator,
};

/// As C's `strtod`: the number that a text begins with.
fn leading_real(text: &str) -> Option<f64> {
    let text = text.trim_ascii_start();
    (1..=text.len().min(64)).rev().find_map(|end| text.get(..end)?.parse().ok())
}

fn real(value: &Value) -> Option<f64> {
    value.str().map_or(value.real(), leading_real)
}

fn number(value: &Value) -> Option<&Value> {
    matches!(value, Int(_) | Real(_)).then_some(value)
}

/// `sum`, `avg`, `min` or `max`, which pass over what is undefined.
pub fn summarize(name: &str, items: &[Value]) -> Option<Value> {
    let numbers: Vec<_> = items.iter().filter(|item| **item != Undefined).map(number).collect::<Option<_>>()?;
    let sum = || numbers.iter().fold(Int(0), |sum, item| Operator::Add.apply(&sum, item));
    let beats = match name {
        "sum" => return Some(sum()),
        "avg" if numbers.is_empty() => return Some(Int(0)),
        "avg" => return Some(Real(sum().real()? / numbers.len() as f64)),
        "min" => Operator::Less,
        "max" => Operator::Greater,
        _ => return None,
    };
    let best =
        numbers.iter().copied().reduce(|best, item| if beats.apply(item, best) == Bool(true) { item } else { best });
    let any_real = numbers.iter().any(|item| matches!(item, Real(_)));
    best.map_or(Some(Undefined), |best| if any_real { best.real().map(Real) } else { Some(best.clone()) })
}

/// The least multiple of `step` that is at least `value`.
fn quantize(value: &Value, step: &Value) -> Option<Value> {
    let (amount, size) = (real(value)?, real(step)?);
    Some(match (value, step) {
        _ if size.abs() <= 1e-8 => value.clone(),
        (Int(value), Int(step)) => {
            Int(value.wrapping_add(*step).wrapping_sub(1).wrapping_div(*step).wrapping_mul(*step))
        }
        _ => Real((amount / size).ceil() * size),
    })
}

pub fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("int" | "floor" | "ceiling" | "ceil" | "round", [Int(value)]) => Int(*value),
        ("int", [value]) => Int(real(value)? as i64),
        ("real", [value]) => Real(real(value)?),
        ("bool", [Str(text)]) => text.to_ascii_lowercase().parse().map_or(Undefined, Bool),
        ("bool", [value]) => Bool(value.truth()?),
        ("floor", [value]) => Int(real(value)?.floor() as i64),
        ("ceiling" | "ceil", [value]) => Int(real(value)?.ceil() as i64),
        ("round", [value]) => Int(real(value)?.round_ties_even() as i64),
        ("pow", [Int(base), Int(power @ 0..)]) => Int((*base as f64).powf(*power as f64).round() as i64),
        ("pow", [base, power]) => Real(real(base)?.powf(real(power)?)),
        ("quantize", [value, List(steps)]) => {
            let amount = real(value)?;
            match (steps.iter().find(|step| step.real().is_none_or(|step| step >= amount)), steps.last()) {
                (Some(step), _) => step.real().map(|_| step.clone())?,
                (None, Some(last)) => quantize(value, last)?,
                (None, None) => value.clone(),
            }
        }
        ("quantize", [value, step]) => quantize(value, step)?,
        ("random", []) => Real(fastrand::f64()),
        ("random", [Int(bound @ 1..)]) => Int(fastrand::i64(0..*bound)),
        ("random", [Real(bound)]) => Real(fastrand::f64() * bound),
        ("sum" | "avg" | "min" | "max", [List(items)]) => summarize(name, items)?,
        _ => return None,
    })
}
