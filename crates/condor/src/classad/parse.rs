//! From text to an expression.

use super::{Ad, Compound, Dialect, Expr, Name, Node, Value, operators::Operator};

/// How deep an expression may be nested.
const DEEPEST: u32 = 100;

/// Why a text is no expression.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{why} at character {at}")]
pub struct SyntaxError {
    why: &'static str,
    at: usize,
}

type Parsed<T = Expr> = Result<T, SyntaxError>;

impl Expr {
    /// Reads a whole text as one expression.
    pub fn parse(text: &str, dialect: Dialect) -> Parsed {
        let mut parser = Parser { text, rest: text.trim_ascii_start(), dialect, depth: 0 };
        parser.skip(0);
        let expr = parser.expression()?;
        if parser.rest.is_empty() { Ok(expr) } else { parser.fail("an operator is missing") }
    }
}

impl Ad {
    /// Reads one `Name = expression` from each line, and passes over other lines.
    pub fn from_lines(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| (name.trim(), value));
        let named = pairs.filter(|(name, _)| Name::is_plain(name));
        named.filter_map(|(name, value)| Some((name.into(), Expr::parse(value.trim(), Dialect::Old).ok()?))).collect()
    }

    /// Reads `Name = expression; ...`.
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = &format!("{}]", text.trim_ascii_start());
        Parser { text, rest: text, dialect: Dialect::New, depth: 0 }.record()
    }
}

struct Parser<'a> {
    text: &'a str,
    /// Begins at a token.
    rest: &'a str,
    dialect: Dialect,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, why: &'static str) -> Parsed<T> {
        Err(SyntaxError { why, at: self.text[..self.text.len() - self.rest.len()].chars().count() + 1 })
    }

    /// Passes some bytes, and the space and comments after them.
    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_ascii_start();
        loop {
            let after = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.split_once('\n').map_or("", |(_, after)| after),
                [b'/', b'*', ..] if let Some((_, after)) = self.rest[2..].split_once("*/") => after,
                _ => return,
            };
            self.rest = after.trim_ascii_start();
        }
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.skip(token.len());
        }
        found
    }

    fn expect(&mut self, token: &str, otherwise: &'static str) -> Parsed<()> {
        if self.take(token) { Ok(()) } else { self.fail(otherwise) }
    }

    fn word(&self) -> &'a str {
        &self.rest[..self.rest.bytes().take_while(|c| c.is_ascii_alphanumeric() || *c == b'_').count()]
    }

    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > DEEPEST { self.fail("it is nested more than 100 deep") } else { Ok(()) }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let depth = self.depth;
        self.descend()?;
        let expr = parse(self);
        self.depth = depth;
        expr
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let condition = parser.binary(0)?;
            if !parser.take("?") {
                return Ok(condition);
            }
            let yes = parser.expression()?;
            parser.expect(":", "the : of ? is missing")?;
            Ok(Compound::Conditional(condition, yes, parser.expression()?).into())
        })
    }

    fn operator(&self) -> Option<(Operator, usize)> {
        match self.word() {
            "" => Operator::starting(self.rest).map(|operator| (operator, operator.symbol().len())),
            word if word.eq_ignore_ascii_case("is") => Some((Operator::Is, 2)),
            word => word.eq_ignore_ascii_case("isnt").then_some((Operator::Isnt, 4)),
        }
    }

    fn binary(&mut self, least: u8) -> Parsed {
        let mut left = self.unary()?;
        while let Some(level) = self.operator().map(|(operator, _)| operator.level()).filter(|level| *level >= least) {
            let mut chain = Vec::new();
            while let Some((operator, length)) = self.operator().filter(|(operator, _)| operator.level() == level) {
                self.skip(length);
                chain.push((operator, self.binary(level + 1)?));
            }
            left = Compound::Chain(left, chain).into();
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        match self.rest.as_bytes() {
            [b'-', b'0'..=b'9', ..] => self.postfix(),
            [sign @ (b'-' | b'+' | b'!' | b'~'), ..] => {
                self.skip(1);
                Ok(Compound::Unary(char::from(*sign), self.nested(Self::unary)?).into())
            }
            _ => self.postfix(),
        }
    }

    fn postfix(&mut self) -> Parsed {
        let (mut expr, depth) = (self.primary()?, self.depth);
        loop {
            let compound = if self.take(".") {
                Compound::Select(expr, self.name()?)
            } else if self.take("[") {
                let index = self.expression()?;
                self.expect("]", "a ] is missing")?;
                Compound::Index(expr, index)
            } else if let Some(after) =
                self.rest.strip_prefix('?').and_then(|it| it.trim_ascii_start().strip_prefix(':'))
            {
                self.skip(self.rest.len() - after.len());
                Compound::Elvis(expr, self.nested(Self::unary)?)
            } else {
                self.depth = depth;
                return Ok(expr);
            };
            self.descend()?;
            expr = compound.into();
        }
    }

    fn name(&mut self) -> Parsed<Name> {
        if self.rest.starts_with('\'') {
            return Ok(Name(self.quoted(b'\'')?.into()));
        }
        let word = self.word();
        if !Name::is_plain(word) {
            return self.fail("a name or a value is missing");
        }
        self.skip(word.len());
        Ok(word.into())
    }

    fn primary(&mut self) -> Parsed {
        match self.rest.as_bytes() {
            [b'0'..=b'9', ..] | [b'.' | b'-', b'0'..=b'9', ..] => self.number(),
            [b'"', ..] => {
                let mut text = self.quoted(b'"')?;
                while self.rest.starts_with('"') {
                    text += &self.quoted(b'"')?;
                }
                Ok(text.into())
            }
            _ if self.take("(") => {
                let inner = self.expression()?;
                self.expect(")", "a ) is missing")?;
                Ok(Compound::Parentheses(inner).into())
            }
            _ if self.take("{") => Ok(Compound::List(self.sequence("}")?).into()),
            _ if self.take("[") => Ok(Compound::Record(self.record()?).into()),
            _ => {
                let constants = [("true", true.into()), ("false", false.into())];
                let constants = constants.into_iter().chain([("undefined", Value::Undefined), ("error", Value::Error)]);
                let (word, name) = (self.word(), self.name()?);
                match constants.into_iter().find(|(constant, _)| word.eq_ignore_ascii_case(constant)) {
                    Some((_, value)) => Ok(value.into()),
                    None if self.take("(") => Ok(Compound::Call(name, self.sequence(")")?).into()),
                    None => Ok(Expr(Node::Attribute(name))),
                }
            }
        }
    }

    fn sequence(&mut self, end: &str) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() {
                self.expect(",", "a comma or a closing bracket is missing")?;
            }
            items.push(self.expression()?);
        }
        Ok(items)
    }

    fn record(&mut self) -> Parsed<Ad> {
        let mut attributes = Vec::new();
        while !self.take("]") {
            let name = self.name()?;
            self.expect("=", "a = is missing")?;
            attributes.push((name, self.expression()?));
            if !self.rest.starts_with(']') {
                self.expect(";", "a ; or ] is missing")?;
            }
        }
        Ok(attributes.into_iter().collect())
    }

    fn number(&mut self) -> Parsed {
        let bytes = self.rest.as_bytes();
        let digits = |from: usize| from + bytes[from..].iter().take_while(|c| c.is_ascii_digit()).count();
        let whole = digits(usize::from(bytes[0] == b'-'));
        let mut end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
        end = match bytes[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
            _ => end,
        };
        let text = &self.rest[..end];
        let value = if end == whole {
            text.parse().ok().map(Value::Int)
        } else {
            text.parse().ok().filter(|real: &f64| real.is_finite()).map(Value::Real)
        };
        let Some(value) = value else { return self.fail("a number is too large") };
        self.skip(end);
        Ok(value.into())
    }

    fn quoted(&mut self, quote: u8) -> Parsed<String> {
        let (mut bytes, mut rest) = (Vec::new(), &self.rest.as_bytes()[1..]);
        loop {
            let (byte, length) = match *rest {
                [] => return self.fail("a quote is not closed"),
                [byte, ..] if byte == quote => break,
                // In the old dialect a text may end in a backslash, if nothing comes after it.
                [b'\\', byte, _, ..] if byte == quote => (quote, 2),
                [byte, ..] if byte != b'\\' || self.dialect == Dialect::Old => (byte, 1),
                [_, a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4),
                [_, code, ..] => {
                    let known = b"abfnrtv".iter().position(|known| *known == code);
                    (known.map_or(code, |at| b"\x07\x08\x0c\n\r\t\x0b"[at]), 2)
                }
                [byte] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.skip(self.rest.len() - rest.len() + 1);
        String::from_utf8(bytes).or_else(|_| self.fail("a string is not UTF-8"))
    }
}
