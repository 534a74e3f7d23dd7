//! Go's regular expressions, rewritten for the `regex` crate.
//!
//! In Go `\d`, `\s`, `\w` and `\b` know only ASCII, a class has no operators or nesting, and a brace that
//! starts no repetition is a letter.

use std::{cmp::Ordering, sync::LazyLock};

use regex::Regex;

use super::{Answer, Fault, require};

/// Also for the product of repetitions inside each other.
const MAX_REPEATS: u32 = 1000;
const NAMED_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space",
    "upper", "word", "xdigit",
];

pub(super) struct Translation {
    pub(super) pattern: String,
    /// The name of each group that captures, from the first. In Go, two may have the same.
    pub(super) names: Vec<String>,
}

/// A group that is open.
#[derive(Default)]
struct Group {
    start: usize,
    /// Where its last item starts, and how often the repetitions in that item repeat at most.
    last: Option<(usize, u32)>,
    earlier_repeats: u32,
    /// Whether `i`, `m`, `s` and `U` are on.
    flags: [bool; 4],
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    names: Vec<String>,
    group: Group,
    outer: Vec<Group>,
}

pub(super) fn translate(pattern: &str) -> Answer<Translation> {
    let mut translator = Translator {
        rest: pattern,
        out: String::new(),
        names: Vec::new(),
        group: Group::default(),
        outer: Vec::new(),
    };
    let mut follows_repetition = false;
    while !translator.rest.is_empty() {
        let repetition = translator.repetition()?;
        match repetition {
            Some(bounds) => require(!follows_repetition).and_then(|()| translator.repeat(bounds))?,
            None => translator.item()?,
        }
        follows_repetition = repetition.is_some();
    }
    require(translator.outer.is_empty())?;
    Ok(Translation { pattern: translator.out, names: translator.names })
}

impl Translator<'_> {
    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Answer<char> {
        let c = self.rest.chars().next().ok_or(Fault)?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn until(&mut self, end: &str) -> Answer<String> {
        let (inside, rest) = self.rest.split_once(end).ok_or(Fault)?;
        self.rest = rest;
        Ok(inside.to_owned())
    }

    fn repetition(&mut self) -> Answer<Option<(u32, Option<u32>)>> {
        static COUNTED: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"^\{(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?\}").ok());
        for (symbol, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.take(symbol) {
                return Ok(Some(bounds));
            }
        }
        let Some(found) = COUNTED.as_ref().ok_or(Fault)?.captures(self.rest) else { return Ok(None) };
        self.take(&found[0]);
        let count = |index| found.get(index).map(|digits| digits.as_str().parse().unwrap_or(u32::MAX));
        let least = count(1).ok_or(Fault)?;
        let most = if found.get(2).is_some() { count(3) } else { Some(least) };
        require((least..=MAX_REPEATS).contains(&most.unwrap_or(least))).map(|()| Some((least, most)))
    }

    fn repeat(&mut self, (least, most): (u32, Option<u32>)) -> Answer<()> {
        let (start, inner) = self.group.last.ok_or(Fault)?;
        let repeats = inner * most.unwrap_or(least.max(1));
        require(repeats <= MAX_REPEATS)?;
        self.group.last = Some((start, repeats.max(1)));
        let laziness = if self.take("?") == self.group.flags[3] { "" } else { "?" };
        self.out.insert_str(start, "(?:");
        self.out +=
            &format!("){{{least},{}}}{laziness}", most.map(|most| most.to_string()).unwrap_or_default());
        Ok(())
    }

    fn item(&mut self) -> Answer<()> {
        let [_, is_multiline, dot_is_all, _] = self.group.flags;
        if self.take("\\Q") {
            let quoted = self.until("\\E").unwrap_or_else(|Fault| std::mem::take(&mut self.rest).to_owned());
            quoted.chars().for_each(|c| self.push(&range(c.into(), c.into())));
            return Ok(());
        }
        for (anchor, translated) in
            [("\\A", r"\A"), ("\\z", r"\z"), ("\\b", r"(?-u:\b)"), ("\\B", r"(?-u:\B)")]
        {
            if self.take(anchor) {
                self.push(translated);
                return Ok(());
            }
        }
        if let Some(class) = self.escaped_class()? {
            self.push(&class);
            return Ok(());
        }
        if self.rest.starts_with('\\') {
            return self.character().map(|c| self.push(&range(c, c)));
        }
        match self.next()? {
            '(' => self.open()?,
            ')' => {
                self.end_item();
                let inner = std::mem::replace(&mut self.group, self.outer.pop().ok_or(Fault)?);
                self.group.last = Some((inner.start, inner.earlier_repeats.max(1)));
                self.out.push(')');
            }
            '|' => {
                self.end_item();
                self.out.push('|');
            }
            '^' => self.push(if is_multiline { "(?m:^)" } else { "^" }),
            '$' => self.push(if is_multiline { "(?m:$)" } else { "$" }),
            '.' => self.push(if dot_is_all { "(?s:.)" } else { "." }),
            '[' => self.class().map(|class| self.push(&class))?,
            c => self.push(&range(c.into(), c.into())),
        }
        Ok(())
    }

    fn end_item(&mut self) {
        let repeats = self.group.last.take().map_or(0, |(_, repeats)| repeats);
        self.group.earlier_repeats = self.group.earlier_repeats.max(repeats);
    }

    fn push(&mut self, item: &str) {
        self.end_item();
        self.group.last = Some((self.out.len(), 1));
        self.out += &if self.group.flags[0] { format!("(?i:{item})") } else { item.to_owned() };
    }

    fn open(&mut self) -> Answer<()> {
        let (mut flags, mut opening) = (self.group.flags, "(");
        if self.take("?P<") || self.take("?<") {
            let name = self.until(">")?;
            require(
                !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
            )?;
            self.names.push(name);
        } else if self.take("?") {
            let (letters, rest) = self.rest.split_at(self.rest.find([':', ')']).ok_or(Fault)?);
            let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
            require(!letters.ends_with('-'))?;
            for (letter, is_on) in on.chars().map(|c| (c, true)).chain(off.chars().map(|c| (c, false))) {
                flags["imsU".find(letter).ok_or(Fault)?] = is_on;
            }
            (self.rest, opening) = (rest, "(?:");
            if self.next()? == ')' {
                self.group.flags = flags;
                return Ok(());
            }
        } else {
            self.names.push(String::new());
        }
        self.end_item();
        let inner = Group { start: self.out.len(), flags, ..Group::default() };
        self.outer.push(std::mem::replace(&mut self.group, inner));
        self.out += opening;
        Ok(())
    }

    fn class(&mut self) -> Answer<String> {
        let (negation, mut members) = (if self.take("^") { "^" } else { "" }, String::new());
        while members.is_empty() || !self.take("]") {
            if self.rest.strip_prefix("[:").is_some_and(|rest| rest.contains(":]")) {
                let name = self.until(":]")?;
                require(NAMED_CLASSES.contains(&name[2..].strip_prefix('^').unwrap_or(&name[2..])))?;
                members += &format!("[{name}:]]");
            } else if let Some(class) = self.escaped_class()? {
                members += &class;
            } else {
                let low = self.character()?;
                let high =
                    if !self.rest.starts_with("-]") && self.take("-") { self.character()? } else { low };
                members += &require(low <= high).map(|()| range(low, high))?;
            }
        }
        Ok(format!("[{negation}{members}]"))
    }

    fn escaped_class(&mut self) -> Answer<Option<String>> {
        let Some(letter) = self.rest.strip_prefix('\\').and_then(|rest| rest.chars().next()) else {
            return Ok(None);
        };
        let (members, is_property) = match letter.to_ascii_lowercase() {
            'd' => ("0-9", false),
            's' => (r"\t\n\f\r ", false),
            'w' => ("0-9A-Za-z_", false),
            'p' => ("", true),
            _ => return Ok(None),
        };
        self.rest = &self.rest[2..];
        let (mut members, mut is_negated) = (members.to_owned(), letter.is_ascii_uppercase());
        if is_property {
            let name = if self.take("{") { self.until("}")? } else { self.next()?.into() };
            is_negated ^= name.starts_with('^');
            members = property(name.strip_prefix('^').unwrap_or(&name))?;
        }
        Ok(Some(format!("[{}{members}]", if is_negated { "^" } else { "" })))
    }

    /// A code point, which may be a surrogate.
    fn character(&mut self) -> Answer<u32> {
        let (is_escaped, c) = (self.take("\\"), self.next()?);
        let octal_digits = self.rest.bytes().take(2).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        match c {
            _ if !is_escaped || (c.is_ascii() && !c.is_ascii_alphanumeric()) => Ok(c.into()),
            '0'..='7' if c == '0' || octal_digits > 0 => {
                let (digits, rest) = self.rest.split_at(octal_digits);
                self.rest = rest;
                u32::from_str_radix(&format!("{c}{digits}"), 8).or(Err(Fault))
            }
            'x' => {
                let digits = if self.take("{") {
                    self.until("}")?
                } else {
                    [self.next()?, self.next()?].iter().collect()
                };
                let code = u32::from_str_radix(&digits, 16).ok().filter(|_| !digits.starts_with('+'));
                code.filter(|&code| code <= char::MAX.into()).ok_or(Fault)
            }
            _ => Ok(b"\x07\x0c\n\r\t\x0b"["afnrtv".find(c).ok_or(Fault)?].into()),
        }
    }
}

/// Go has the general categories and the scripts, and none of Unicode's other properties.
fn property(name: &str) -> Answer<String> {
    require(name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_- ".contains(&byte)))?;
    let is_one_word = name.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_script = is_one_word && (name.len() != 4 || is_full_script_name(name));
    let readings = [Some(format!(r"\p{{gc={name}}}")), is_script.then(|| format!(r"\p{{sc={name}}}"))];
    readings.into_iter().flatten().find(|reading| Regex::new(reading).is_ok()).ok_or(Fault)
}

/// Every script has a code of four letters, which Go does not know. For these it is the name too.
fn is_full_script_name(name: &str) -> bool {
    ["ahom", "cham", "kawi", "lisu", "miao", "modi", "newa", "thai", "toto"]
        .contains(&&*name.to_ascii_lowercase())
}

/// No text holds a surrogate, so they are left out.
fn range(low: u32, high: u32) -> String {
    let inside = |code| char::from_u32(code).is_none();
    let (low, high) = (if inside(low) { 0xe000 } else { low }, if inside(high) { 0xd7ff } else { high });
    match low.cmp(&high) {
        Ordering::Greater => r"[^\x00-\x{10ffff}]".to_owned(),
        Ordering::Equal => format!(r"\x{{{low:x}}}"),
        Ordering::Less => format!(r"\x{{{low:x}}}-\x{{{high:x}}}"),
    }
}
