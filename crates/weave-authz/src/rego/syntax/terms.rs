//! Values, references and operators.

use regorus::Value;

use super::{Condition, Function, Shape, Statement, Term, parser::Parser, scanner::Parsed};
use crate::rego::builtins::{self, Builtin, number};

/// Each operator's builtin, from those that bind most loosely.
const OPERATORS: [&[(&str, &str)]; 5] = [
    &[("==", "equal"), ("!=", "neq"), ("<=", "lte"), (">=", "gte"), ("<", "lt"), (">", "gt")],
    &[("|", "or")],
    &[("&", "and")],
    &[("+", "plus"), ("-", "minus")],
    &[("*", "mul"), ("/", "div"), ("%", "rem")],
];

/// Where an expression stands, which decides what a comma or a bar means.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Alone,
    InList,
    BeforeBar,
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Term> {
        let first = self.term()?;
        self.membership(first, Position::Alone)
    }

    /// An expression without `in`.
    pub(super) fn relation(&mut self) -> Parsed<Term> {
        let first = self.term()?;
        self.operations(first, 0, Position::InList)
    }

    fn item(&mut self) -> Parsed<Term> {
        let first = self.term()?;
        self.membership(first, Position::InList)
    }

    fn membership(&mut self, first: Term, position: Position) -> Parsed<Term> {
        let depth = self.depth;
        let mut left = self.operations(first, 0, position)?;
        loop {
            let mut operands = vec![left];
            if position == Position::Alone && self.scanner.take(",") {
                operands.push(self.relation()?);
            }
            if !self.scanner.take_keyword("in") {
                self.depth = depth;
                let [only] = operands.try_into().map_err(|_| self.scanner.error("expected `in`"))?;
                return Ok(only);
            }
            self.descend()?;
            let first = self.term()?;
            operands.push(self.operations(first, 0, position)?);
            left = self.call(&format!("internal.member_{}", operands.len()), operands)?;
        }
    }

    /// Goes on from `left` through the operators of `level` and tighter ones.
    fn operations(&mut self, mut left: Term, level: usize, position: Position) -> Parsed<Term> {
        let depth = self.depth;
        loop {
            let ahead = self.scanner.ahead();
            let next = (level..OPERATORS.len()).find_map(|level| {
                OPERATORS[level]
                    .iter()
                    .find(|(symbol, _)| ahead.starts_with(symbol))
                    .map(|found| (level, found))
            });
            let Some((level, &(symbol, builtin))) =
                next.filter(|_| position != Position::BeforeBar || !ahead.starts_with('|'))
            else {
                self.depth = depth;
                return Ok(left);
            };
            self.scanner.take(symbol);
            self.descend()?;
            let first = self.term()?;
            let right = self.operations(first, level + 1, position)?;
            left = self.call(builtin, vec![left, right])?;
        }
    }

    fn call(&self, builtin: &str, operands: Vec<Term>) -> Parsed<Term> {
        let builtin = Builtin::named(builtin).ok_or_else(|| self.scanner.error("unknown operator"))?;
        Ok(Term::Call(Box::new(Term::Function(Function::Builtin(builtin, None))), operands))
    }

    pub(super) fn term(&mut self) -> Parsed<Term> {
        let depth = self.depth;
        self.descend()?;
        let is_negative = self.scanner.take("-");
        let term = match self.number(is_negative)? {
            Some(number) => number,
            None if is_negative => {
                let operand = self.term()?;
                self.call("minus", vec![Term::Value(0_i64.into()), operand])?
            }
            None => self.reference()?,
        };
        self.depth = depth;
        Ok(term)
    }

    fn number(&mut self, is_negative: bool) -> Parsed<Option<Term>> {
        let error = self.scanner.error("the number is malformed or too long");
        let Some(text) = self.scanner.number() else { return Ok(None) };
        let value = number::parse(&format!("{}{text}", if is_negative { "-" } else { "" })).ok();
        let has_leading_zero = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
        value.filter(|_| !has_leading_zero).map(|value| Some(Term::Value(value))).ok_or(error)
    }

    fn reference(&mut self) -> Parsed<Term> {
        let mut term = self.operand()?;
        loop {
            if let Some(segment) = self.segment()? {
                term = term.extended([segment]);
            } else if self.scanner.take_adjacent('(') {
                self.descend()?;
                term = match (term, self.list(")")?) {
                    (Term::Name(name, _), none) if name == "set" && none.is_empty() => {
                        Term::Value(builtins::set_of(&[]))
                    }
                    (function, arguments) => Term::Call(Box::new(function), arguments),
                };
            } else {
                return Ok(term);
            }
        }
    }

    pub(super) fn segment(&mut self) -> Parsed<Option<Term>> {
        if self.scanner.take_adjacent('.') {
            return Ok(Some(Term::string(self.scanner.field()?)));
        }
        if !self.scanner.take_adjacent('[') {
            return Ok(None);
        }
        let key = self.expression()?;
        self.scanner.expect("]", "expected `]`").map(|()| Some(key))
    }

    fn operand(&mut self) -> Parsed<Term> {
        for (opening, quote) in [("\"", '"'), ("`", '`'), ("$\"", '"'), ("$`", '`')] {
            if self.scanner.take(opening) {
                return match opening.starts_with('$') {
                    true => self.template(quote),
                    false => Ok(Term::string(&self.scanner.string_part(quote, false)?.0)),
                };
            }
        }
        if self.scanner.take("(") {
            let inner = self.expression()?;
            return self.scanner.expect(")", "expected `)`").map(|()| inner);
        }
        if self.scanner.take("[") {
            return self.collection(Shape::Array, "]");
        }
        if self.scanner.take("{") {
            return self.collection(Shape::Set, "}");
        }
        for (keyword, value) in [("null", Value::Null), ("true", true.into()), ("false", false.into())] {
            if self.scanner.take_keyword(keyword) {
                return Ok(Term::Value(value));
            }
        }
        let (start, name) = (self.scanner.next_start(), self.scanner.name()?);
        Ok(Term::Name(name.to_owned(), self.scanner.span_from(start)))
    }

    /// Each expression becomes the set of its values, so that one without a value can be shown as such.
    fn template(&mut self, quote: char) -> Parsed<Term> {
        let mut parts = Vec::new();
        loop {
            let (text, is_last) = self.scanner.string_part(quote, true)?;
            parts.push(Term::string(&text));
            if is_last {
                return self.call("internal.template_string", vec![Term::collection(Shape::Array, parts)]);
            }
            let error = self.scanner.error("a template takes only an expression that has a value");
            let Statement { span, is_negated: false, condition: Condition::Test(term), replacements } =
                self.statement()?
            else {
                return Err(error);
            };
            self.scanner.expect("}", "expected `}`")?;
            let value = Term::Name("$".to_owned(), span.clone());
            let condition = Condition::Assign(value.clone(), term);
            let statement = Statement { replacements, ..Statement::new(span, condition) };
            parts.push(Term::Comprehension(Shape::Set, vec![value], vec![statement]));
        }
    }

    pub(super) fn list(&mut self, end: &str) -> Parsed<Vec<Term>> {
        if self.scanner.take(end) {
            return Ok(Vec::new());
        }
        let first = self.item()?;
        self.rest_of_list(vec![first], Shape::Array, end)
    }

    fn rest_of_list(&mut self, mut terms: Vec<Term>, shape: Shape, end: &str) -> Parsed<Vec<Term>> {
        loop {
            let has_comma = self.scanner.take(",");
            if self.scanner.take(end) {
                return Ok(terms);
            }
            if !has_comma {
                return Err(self.scanner.error("expected a comma or the closing bracket"));
            }
            terms.push(self.item()?);
            if shape == Shape::Object {
                self.scanner.expect(":", "expected `:`")?;
                terms.push(self.item()?);
            }
        }
    }

    fn collection(&mut self, mut shape: Shape, end: &str) -> Parsed<Term> {
        if self.scanner.take(end) {
            return Ok(Term::collection(if shape == Shape::Set { Shape::Object } else { shape }, Vec::new()));
        }
        let (mut heads, mut start) = (Vec::new(), self.scanner.at);
        let mut first = self.term()?;
        loop {
            let is_plain = self.scanner.ahead().starts_with('|');
            let head = self.membership(first, Position::BeforeBar)?;
            if shape == Shape::Set && !self.scanner.ahead().starts_with(":=") && self.scanner.take(":") {
                heads.push(head);
                (shape, start) = (Shape::Object, self.scanner.at);
                first = self.term()?;
                continue;
            }
            if !self.scanner.take("|") {
                heads.push(head);
                return Ok(Term::collection(shape, self.rest_of_list(heads, shape, end)?));
            }
            // The bar starts a comprehension or is a union. After an operator, OPA knows only the union.
            let comprehension = |parser: &mut Self| {
                let heads = [&heads[..], std::slice::from_ref(&head)].concat();
                Ok(Term::Comprehension(shape, heads, parser.body(end)?))
            };
            let union = |parser: &mut Self| {
                parser.scanner.at = start;
                let terms = [heads.clone(), vec![parser.item()?]].concat();
                Ok(Term::collection(shape, parser.rest_of_list(terms, shape, end)?))
            };
            return match is_plain {
                true => self.attempt(comprehension).or_else(|error| self.attempt(union).map_err(|_| error)),
                false => self.attempt(union).or_else(|_| comprehension(self)),
            };
        }
    }
}
