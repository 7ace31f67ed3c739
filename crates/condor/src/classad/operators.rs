//! What the operators do to values.

use std::cmp::Ordering;

use super::{Value, compare_folded};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Is,
    Isnt,
    Less,
    AtMost,
    Greater,
    AtLeast,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Operator::*;

/// In the order of the variants, each with its precedence.
#[rustfmt::skip]
const TABLE: [(Operator, &str, u8); 21] = [
    (Or, "||", 0), (And, "&&", 1), (BitOr, "|", 2), (BitXor, "^", 3), (BitAnd, "&", 4),
    (Equal, "==", 5), (NotEqual, "!=", 5), (Is, "=?=", 5), (Isnt, "=!=", 5),
    (Less, "<", 6), (AtMost, "<=", 6), (Greater, ">", 6), (AtLeast, ">=", 6),
    (ShiftLeft, "<<", 7), (ShiftRight, ">>", 7), (ShiftRightUnsigned, ">>>", 7),
    (Add, "+", 8), (Subtract, "-", 8), (Multiply, "*", 9), (Divide, "/", 9), (Remainder, "%", 9),
];

impl Operator {
    /// The longest that `text` begins with.
    pub fn starting(text: &str) -> Option<Self> {
        let found = TABLE.iter().filter(|(_, symbol, _)| text.starts_with(symbol));
        found.max_by_key(|(_, symbol, _)| symbol.len()).map(|(operator, ..)| *operator)
    }

    pub fn symbol(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn level(self) -> u8 {
        TABLE[self as usize].2
    }

    /// The result, if the left operand settles it.
    pub fn settled_by(self, left: &Value) -> Option<Value> {
        match (self, left.truth()) {
            (Or, Some(true)) | (And, Some(false)) => Some((self == Or).into()),
            (Or | And, None) if *left != Value::Undefined => Some(Value::Error),
            _ => None,
        }
    }

    /// For operands that [`Operator::settled_by`] leaves open.
    pub fn apply(self, left: &Value, right: &Value) -> Value {
        let result = match (self, left, right) {
            (Or | And, ..) => match (self.settled_by(right), left) {
                (Some(result), _) => Some(result),
                (None, Value::Undefined) => Some(Value::Undefined),
                (None, _) => Some(right.truth().map_or(Value::Undefined, Value::Bool)),
            },
            (Is | Isnt, Value::List(_), Value::List(_)) | (Is | Isnt, Value::Record(_), Value::Record(_)) => None,
            (Is | Isnt, ..) => Some(((left == right) == (self == Is)).into()),
            (_, Value::Error, _) | (_, _, Value::Error) => None,
            (_, Value::Undefined, _) | (_, _, Value::Undefined) => Some(Value::Undefined),
            (Equal | NotEqual | Less | AtMost | Greater | AtLeast, ..) => self.compare(left, right),
            (Add | Subtract | Multiply | Divide | Remainder, ..) => self.calculate(left, right),
            (_, Value::Int(left), Value::Int(right)) => Some(self.on_bits(*left, *right).into()),
            _ => None,
        };
        result.unwrap_or(Value::Error)
    }

    fn compare(self, left: &Value, right: &Value) -> Option<Value> {
        let order = match (left, right) {
            (Value::Str(left), Value::Str(right)) => Some(compare_folded(left, right)),
            (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
            _ => left.real()?.partial_cmp(&right.real()?),
        };
        let holds = match self {
            Equal => Ordering::is_eq,
            NotEqual => Ordering::is_ne,
            Less => Ordering::is_lt,
            AtMost => Ordering::is_le,
            Greater => Ordering::is_gt,
            _ => Ordering::is_ge,
        };
        Some(order.map_or(self == NotEqual, holds).into())
    }

    fn calculate(self, left: &Value, right: &Value) -> Option<Value> {
        if matches!(left, Value::Real(_)) || matches!(right, Value::Real(_)) {
            let (left, right) = (left.real()?, right.real()?);
            let result = match self {
                Add => left + right,
                Subtract => left - right,
                Multiply => left * right,
                Divide => left / right,
                _ => return None,
            };
            return (result != f64::INFINITY).then_some(result.into());
        }
        let (left, right) = (left.int()?, right.int()?);
        Some(Value::Int(match self {
            Add => left.wrapping_add(right),
            Subtract => left.wrapping_sub(right),
            Multiply => left.wrapping_mul(right),
            _ if right == 0 => return None,
            Divide => left.saturating_div(right),
            _ => left.wrapping_rem(right),
        }))
    }

    fn on_bits(self, left: i64, right: i64) -> i64 {
        match self {
            BitOr => left | right,
            BitXor => left ^ right,
            BitAnd => left & right,
            ShiftLeft => left.wrapping_shl(right as u32),
            ShiftRight => left.wrapping_shr(right as u32),
            _ => left.cast_unsigned().wrapping_shr(right as u32).cast_signed(),
        }
    }
}

pub fn unary(sign: char, operand: Value) -> Value {
    match (sign, operand) {
        (_, Value::Undefined) => Value::Undefined,
        ('!', operand) => operand.truth().map_or(Value::Error, |truth| (!truth).into()),
        ('-', Value::Int(value)) => value.wrapping_neg().into(),
        ('-', Value::Real(value)) => (-value).into(),
        ('~', Value::Int(value)) => (!value).into(),
        ('+', operand @ (Value::Int(_) | Value::Real(_))) => operand,
        _ => Value::Error,
    }
}
