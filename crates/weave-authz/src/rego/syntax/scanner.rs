//! Words, symbols, numbers and strings.

use std::sync::Arc;

use super::{File, Span};
use crate::{PolicyError, rego::builtins::json};

const KEYWORDS: [&str; 11] =
    ["as", "default", "else", "false", "import", "not", "null", "package", "some", "true", "with"];
/// Names in old Rego, unless a module imports them.
pub(super) const NEWER_KEYWORDS: [&str; 4] = ["contains", "every", "if", "in"];

/// It is cheap to make, since the parser tries one reading after another.
pub(super) struct SyntaxError {
    at: usize,
    message: &'static str,
    pub(super) is_old_syntax: bool,
}

pub(super) type Parsed<T> = Result<T, SyntaxError>;

pub(super) struct Scanner<'a> {
    file: &'a Arc<File>,
    /// Just past what was last taken.
    pub(super) at: usize,
    pub(super) newer_keywords: Vec<&'static str>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(file: &'a Arc<File>) -> Self {
        Self { file, at: 0, newer_keywords: Vec::new() }
    }

    pub(super) fn rest(&self) -> &'a str {
        &self.file.text[self.at..]
    }

    /// What comes after spaces and comments.
    pub(super) fn ahead(&self) -> &'a str {
        let mut rest = self.rest();
        loop {
            rest = rest.trim_start_matches([' ', '\t', '\r', '\n']);
            if !rest.starts_with('#') {
                return rest;
            }
            rest = rest.trim_start_matches(|c| c != '\n');
        }
    }

    pub(super) fn next_start(&self) -> usize {
        self.file.text.len() - self.ahead().len()
    }

    pub(super) fn is_at_new_line(&self) -> bool {
        self.file.text[self.at..self.next_start()].contains('\n')
    }

    pub(super) fn span_from(&self, start: usize) -> Span {
        Span { file: Arc::clone(self.file), range: start..self.at.max(start) }
    }

    pub(super) fn error(&self, message: &'static str) -> SyntaxError {
        let at = if self.ahead().is_empty() { self.at } else { self.next_start() };
        SyntaxError { at, message, is_old_syntax: false }
    }

    pub(super) fn report(&self, error: &SyntaxError) -> PolicyError {
        let span = Span { file: Arc::clone(self.file), range: error.at..error.at };
        let found: String = self.file.text[error.at..].chars().take_while(|&c| c != '\n').take(24).collect();
        let found =
            if found.is_empty() { "the end".to_owned() } else { format!("`{}`", found.escape_debug()) };
        let message = format!("{}: {}, at {found}", span.place(), error.message);
        if error.is_old_syntax { PolicyError::OldSyntax(message) } else { PolicyError::Invalid(message) }
    }

    pub(super) fn take(&mut self, symbol: &str) -> bool {
        let is_next = self.ahead().starts_with(symbol);
        if is_next {
            self.at = self.next_start() + symbol.len();
        }
        is_next
    }

    /// Only if no space comes first.
    pub(super) fn take_adjacent(&mut self, symbol: char) -> bool {
        let is_next = self.rest().starts_with(symbol);
        self.at += usize::from(is_next);
        is_next
    }

    pub(super) fn expect(&mut self, symbol: &str, message: &'static str) -> Parsed<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.error(message)) }
    }

    /// A keyword that is followed by a dot starts a reference.
    pub(super) fn take_keyword(&mut self, keyword: &str) -> bool {
        word_of(self.ahead()) == keyword && self.is_at_keyword() && self.take(keyword)
    }

    fn is_at_keyword(&self) -> bool {
        let word = word_of(self.ahead());
        (KEYWORDS.contains(&word) || self.newer_keywords.contains(&word))
            && !self.ahead()[word.len()..].starts_with('.')
    }

    /// A word that is no keyword. `contains` is a builtin's name too.
    pub(super) fn name(&mut self) -> Parsed<&'a str> {
        let word = word_of(self.ahead());
        if word.is_empty() || (self.is_at_keyword() && word != "contains") {
            return Err(self.error("expected a name or a value"));
        }
        self.take(word);
        Ok(word)
    }

    /// The word after a dot, which may be a keyword.
    pub(super) fn field(&mut self) -> Parsed<&'a str> {
        let word = word_of(self.rest());
        self.at += word.len();
        if word.is_empty() { Err(self.error("expected a name after the dot")) } else { Ok(word) }
    }

    /// The text of a number without its sign, if one is next.
    pub(super) fn number(&mut self) -> Option<&'a str> {
        let ahead = self.ahead();
        if !ahead.strip_prefix('.').unwrap_or(ahead).starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let mut previous = ' ';
        let rest = ahead.trim_start_matches(|c: char| {
            let follows_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
            c.is_ascii_alphanumeric() || c == '.' || (follows_exponent && matches!(c, '+' | '-'))
        });
        let text = &ahead[..ahead.len() - rest.len()];
        self.take(text);
        Some(text)
    }

    /// The text up to the closing `quote` or, in a template, a `{`; and whether the string ends there.
    pub(super) fn string_part(&mut self, quote: char, is_template: bool) -> Parsed<(String, bool)> {
        let (mut written, mut characters) = (String::new(), self.rest().chars());
        let is_last = loop {
            match characters.next() {
                Some('\\') if is_template && characters.as_str().starts_with('{') => {
                    written.extend(characters.next());
                }
                Some('\\') if quote == '"' => written.extend(['\\'].into_iter().chain(characters.next())),
                Some(c) if c == quote || (is_template && c == '{') => break c == quote,
                Some(c) if c != '\n' || quote == '`' => written.push(c),
                _ => return Err(self.error("the string does not end")),
            }
        };
        let text = if quote == '`' { Some(written) } else { json::unescape(&written) };
        let text = text.ok_or_else(|| self.error("the string has a bad escape or a control character"))?;
        self.at = self.file.text.len() - characters.as_str().len();
        Ok((text, is_last))
    }
}

fn word_of(text: &str) -> &str {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    if text.starts_with(|c: char| c.is_ascii_digit()) { "" } else { &text[..length] }
}
