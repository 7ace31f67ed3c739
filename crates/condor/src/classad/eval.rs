//! Evaluation. Its work is bounded, since the agent evaluates what any of its users has written.

use std::cell::Cell;

use super::{Ad, Compound, Dialect, Expr, Name, Node, Value, functions, operators};

/// How deep expressions and the attributes that they name may go together.
const DEEPEST: u32 = 200;
/// What one evaluation may spend: a unit for each step, and for each 16 bytes of text that it handles.
const FUEL: usize = 200_000;

/// The ads in which an expression finds its attributes.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    my: &'a Ad,
    target: Option<&'a Ad>,
}

impl<'a> Scope<'a> {
    /// A name is looked up in `my`, and then in `target`.
    pub fn new(my: &'a Ad, target: Option<&'a Ad>) -> Self {
        Self { my, target }
    }

    /// An expression's value. One that is circular, too deep or too much work gives `error`.
    pub fn eval(self, expr: &Expr) -> Value {
        if let Some(value) = expr.literal() {
            return value.clone();
        }
        let fuel = Cell::new(FUEL);
        let value = Frame { scope: self, outer: None, depth: 0, fuel: &fuel }.eval(expr);
        if fuel.get() == 0 { Value::Error } else { value }
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    scope: Scope<'a>,
    /// Around a record that is written inside an expression.
    outer: Option<&'a Frame<'a>>,
    depth: u32,
    fuel: &'a Cell<usize>,
}

impl Value {
    /// What it costs to read all of it.
    pub(super) fn weight(&self) -> usize {
        1 + match self {
            Self::Str(text) => text.len() / 16,
            Self::List(items) => items.iter().map(Self::weight).sum(),
            Self::Record(fields) => fields.iter().map(|(name, value)| name.len() / 16 + value.weight()).sum(),
            _ => 0,
        }
    }
}

impl Frame<'_> {
    /// `None` once all is spent.
    pub fn spend(&self, units: usize) -> Option<()> {
        self.fuel.set(self.fuel.get().saturating_sub(units));
        (self.fuel.get() > 0).then_some(())
    }

    pub fn eval(&self, expr: &Expr) -> Value {
        if self.depth >= DEEPEST || self.spend(1).is_none() {
            return Value::Error;
        }
        let frame = Frame { depth: self.depth + 1, ..*self };
        let value = match &expr.0 {
            Node::Literal(value) => value.clone(),
            Node::Attribute(name) => frame.look_up(name),
            Node::Compound(compound) => frame.compound(compound),
        };
        self.spend(value.weight() - 1).map_or(Value::Error, |()| value)
    }

    fn own(&self, name: &str) -> Option<Value> {
        self.scope.my.get(name).map(|expr| self.eval(expr))
    }

    fn of_target(&self, name: &str) -> Option<Value> {
        let scope = Scope { my: self.scope.target?, target: Some(self.scope.my) };
        Frame { scope, outer: None, ..*self }.own(name)
    }

    fn look_up(&self, name: &Name) -> Value {
        let further = || match self.outer {
            Some(outer) => Some(Frame { depth: self.depth, ..*outer }.look_up(name)),
            None => self.of_target(name),
        };
        let clock = || name.is("CurrentTime").then(|| crate::now().into());
        self.own(name).or_else(further).or_else(clock).unwrap_or(Value::Undefined)
    }

    pub fn choose(&self, condition: &Expr, yes: &Expr, no: &Expr) -> Value {
        match self.eval(condition) {
            Value::Undefined => Value::Undefined,
            other => other.truth().map_or(Value::Error, |truth| self.eval(if truth { yes } else { no })),
        }
    }

    fn compound(&self, compound: &Compound) -> Value {
        match compound {
            Compound::Parentheses(inner) => self.eval(inner),
            Compound::Unary(sign, operand) => operators::unary(*sign, self.eval(operand)),
            Compound::Chain(first, rest) => rest.iter().fold(self.eval(first), |left, (operator, right)| {
                self.spend(1)
                    .map_or(Some(Value::Error), |()| operator.settled_by(&left))
                    .unwrap_or_else(|| operator.apply(&left, &self.eval(right)))
            }),
            Compound::Conditional(condition, yes, no) => self.choose(condition, yes, no),
            Compound::Elvis(first, second) => match self.eval(first) {
                Value::Undefined => self.eval(second),
                value => value,
            },
            Compound::Select(Expr(Node::Attribute(ad)), name) if ad.is("MY") => {
                self.own(name).unwrap_or(Value::Undefined)
            }
            Compound::Select(Expr(Node::Attribute(ad)), name) if ad.is("TARGET") => {
                self.of_target(name).unwrap_or(Value::Undefined)
            }
            Compound::Select(record, name) => element(self.eval(record), Value::Str(name.0.clone())),
            Compound::Index(items, index) => element(self.eval(items), self.eval(index)),
            Compound::Call(name, arguments) => self.call(name, arguments),
            Compound::List(_) | Compound::Record(_) => self.collect(compound).unwrap_or(Value::Error),
        }
    }

    fn each<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> Option<Vec<Value>> {
        exprs.map(|expr| self.spend(1).map(|()| self.eval(expr))).collect()
    }

    fn collect(&self, compound: &Compound) -> Option<Value> {
        match compound {
            Compound::List(items) => self.each(items.iter()).map(Value::from),
            Compound::Record(ad) => {
                let inner = Frame { scope: Scope { my: ad, ..self.scope }, outer: Some(self), ..*self };
                let values = inner.each(ad.iter().map(|(_, expr)| expr))?;
                Some(Value::Record(ad.0.iter().map(|(name, _)| name.clone()).zip(values).collect()))
            }
            _ => None,
        }
    }

    /// An expression's value in each record of a list, unless that is undefined. A name stands for its expression.
    fn in_each(&self, expr: &Expr, records: &Expr) -> Option<Option<Vec<Value>>> {
        let named = match (&expr.0, expr.compound()) {
            (Node::Attribute(name), _) => self.scope.my.get(name),
            (_, Some(Compound::Select(Expr(Node::Attribute(ad)), name))) if ad.is("MY") => self.scope.my.get(name),
            _ => None,
        };
        let within = |record: &Value| {
            let Value::Record(fields) = record else { return None };
            let ad: Ad = fields.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
            Some(
                Frame { scope: Scope { my: &ad, ..self.scope }, outer: Some(self), ..*self }
                    .eval(named.unwrap_or(expr)),
            )
        };
        match self.eval(records) {
            Value::Undefined => Some(None),
            Value::List(records) => records.iter().map(within).collect::<Option<_>>().map(Some),
            _ => None,
        }
    }

    fn call(&self, name: &Name, arguments: &[Expr]) -> Value {
        let result = match (&*name.to_ascii_lowercase(), arguments) {
            ("ifthenelse", [condition, yes, no]) => Some(self.choose(condition, yes, no)),
            ("eval", [text]) => Expr::parse(&self.eval(text).to_text(), Dialect::New).ok().map(|expr| self.eval(&expr)),
            ("unparse", [Expr(Node::Attribute(name))]) => {
                Some(self.scope.my.get(name).map(|expr| expr.show(Dialect::Old).to_string()).unwrap_or_default().into())
            }
            ("evalineachcontext", [expr, ads]) => {
                self.in_each(expr, ads).map(|all| all.map_or(Value::Undefined, Value::from))
            }
            ("countmatches", [expr, ads]) => self
                .in_each(expr, ads)
                .map(|all| Value::Int(all.iter().flatten().filter(|value| value.truth() == Some(true)).count() as i64)),
            (name, _) => self.each(arguments.iter()).and_then(|values| functions::call(self, name, &values)),
        };
        result.unwrap_or(Value::Error)
    }
}

fn element(whole: Value, key: Value) -> Value {
    match (whole, key) {
        (Value::Error, _) | (_, Value::Error) => Value::Error,
        (Value::Undefined, _) | (_, Value::Undefined) => Value::Undefined,
        (Value::List(items), Value::Int(index)) => {
            usize::try_from(index).ok().and_then(|index| items.get(index)).cloned().unwrap_or(Value::Error)
        }
        (Value::Record(fields), Value::Str(key)) => {
            fields.iter().find(|(name, _)| name.is(&key)).map_or(Value::Undefined, |(_, value)| value.clone())
        }
        _ => Value::Error,
    }
}
