//! Go's layouts, which show how 15:04:05 on Monday, 2 January 2006 in MST (-0700) would be written.

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

use super::{Answer, Fault, require};

const NAMED: [(&str, &str); 10] = [
    ("ANSIC", "Mon Jan _2 15:04:05 2006"),
    ("UnixDate", "Mon Jan _2 15:04:05 MST 2006"),
    ("RubyDate", "Mon Jan 02 15:04:05 -0700 2006"),
    ("RFC822", "02 Jan 06 15:04 MST"),
    ("RFC822Z", "02 Jan 06 15:04 -0700"),
    ("RFC850", "Monday, 02-Jan-06 15:04:05 MST"),
    ("RFC1123", "Mon, 02 Jan 2006 15:04:05 MST"),
    ("RFC1123Z", "Mon, 02 Jan 2006 15:04:05 -0700"),
    ("RFC3339", "2006-01-02T15:04:05Z07:00"),
    ("RFC3339Nano", "2006-01-02T15:04:05.999999999Z07:00"),
];
/// Each comes before those that it starts with.
const FIELDS: [&str; 33] = [
    "January",
    "Jan",
    "Monday",
    "Mon",
    "MST",
    "2006",
    "002",
    "01",
    "02",
    "03",
    "04",
    "05",
    "06",
    "15",
    "1",
    "2",
    "3",
    "4",
    "5",
    "__2",
    "_2",
    "PM",
    "pm",
    "-07:00:00",
    "-070000",
    "-07:00",
    "-0700",
    "-07",
    "Z07:00:00",
    "Z070000",
    "Z07:00",
    "Z0700",
    "Z07",
];
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Each field of a layout, with the text before it. The last field is empty.
fn pieces(layout: &str) -> Vec<(&str, &str)> {
    let mut rest = NAMED.iter().find(|(name, _)| *name == layout).map_or(layout, |named| named.1);
    let mut pieces = Vec::new();
    while let Some((start, field)) =
        rest.char_indices().find_map(|(start, _)| Some((start, field_at(&rest[start..])?)))
    {
        pieces.push((&rest[..start], field));
        rest = &rest[start + field.len()..];
    }
    pieces.push((rest, ""));
    pieces
}

fn field_at(text: &str) -> Option<&str> {
    if let [b'.' | b',', digit @ (b'0' | b'9'), ..] = text.as_bytes() {
        let rest = text[1..].trim_start_matches(char::from(*digit));
        return (digits_in(rest) == 0).then(|| &text[..text.len() - rest.len()]);
    }
    let field = FIELDS.into_iter().find(|field| text.starts_with(field))?;
    let is_in_word =
        matches!(field, "Jan" | "Mon") && text[3..].starts_with(|c: char| c.is_ascii_lowercase());
    (!is_in_word && !text.starts_with("_2006")).then_some(field)
}

fn digits_in(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn is_fraction(field: &str) -> bool {
    field.starts_with(['.', ','])
}

pub(super) fn format(layout: &str, time: NaiveDateTime, offset: i32, zone: &str) -> String {
    let (month, weekday) = (MONTHS[time.month0() as usize], WEEKDAYS[time.weekday() as usize]);
    let (is_afternoon, hour) = time.hour12();
    let show = |field: &str| match field {
        "" => String::new(),
        "January" | "Jan" => month[..if field == "Jan" { 3 } else { month.len() }].to_owned(),
        "Monday" | "Mon" => weekday[..if field == "Mon" { 3 } else { weekday.len() }].to_owned(),
        "2006" => format!("{:04}", time.year()),
        "06" => format!("{:02}", time.year() % 100),
        "PM" => if is_afternoon { "PM" } else { "AM" }.to_owned(),
        "pm" => if is_afternoon { "pm" } else { "am" }.to_owned(),
        "MST" if !zone.is_empty() => zone.to_owned(),
        "MST" => format_offset("-0700", offset),
        _ if field.starts_with(['-', 'Z']) => format_offset(field, offset),
        _ if is_fraction(field) => {
            let all = format!("{}{:09}", &field[..1], time.nanosecond());
            let shown = &all[..field.len().min(all.len())];
            if field.ends_with('9') {
                shown.trim_end_matches('0').trim_end_matches(['.', ','])
            } else {
                shown
            }
            .to_owned()
        }
        _ => {
            let number = match field.trim_start_matches(['0', '_']) {
                _ if field.len() == 3 => time.ordinal(),
                "1" => time.month(),
                "2" => time.day(),
                "3" => hour,
                "4" => time.minute(),
                "5" => time.second(),
                _ => time.hour(),
            };
            let width = field.len();
            if field.starts_with('_') { format!("{number:width$}") } else { format!("{number:0width$}") }
        }
    };
    pieces(layout).into_iter().map(|(before, field)| before.to_owned() + &show(field)).collect()
}

fn format_offset(field: &str, offset: i32) -> String {
    if offset == 0 && field.starts_with('Z') {
        return "Z".to_owned();
    }
    let parts =
        [offset.abs() / 3600, offset.abs() / 60 % 60, offset.abs() % 60].map(|part| format!("{part:02}"));
    let shown = parts[..field.replace(':', "").len() / 2].join(if field.contains(':') { ":" } else { "" });
    format!("{}{shown}", if offset <= -60 { '-' } else { '+' })
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: u32,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    /// The hour, minute, second and nanosecond.
    clock: [u32; 4],
    is_afternoon: Option<bool>,
    offset: i64,
    is_utc: bool,
}

/// The time in UTC. The abbreviation of a zone does not move it: only a number does.
pub(super) fn parse(layout: &str, text: &str) -> Answer<NaiveDateTime> {
    let (pieces, mut reader) = (pieces(layout), Reader { rest: text, ..Reader::default() });
    for (index, &(before, field)) in pieces.iter().enumerate() {
        reader.literal(before)?;
        reader.field(field)?;
        // Seconds may have a fraction that the layout does not show.
        if matches!(field, "5" | "05") && !is_fraction(pieces[index + 1].1) {
            reader.field(".9")?;
        }
    }
    require(reader.rest.is_empty())?;
    reader.time().ok_or(Fault)
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Answer<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(Fault)?;
        self.rest = rest;
        Ok(taken)
    }

    /// A space stands for any number of them.
    fn literal(&mut self, mut text: &str) -> Answer<()> {
        while let Some(c) = text.chars().next() {
            require(self.rest.starts_with(c) || (c == ' ' && self.rest.is_empty()))?;
            (text, self.rest) = match c {
                ' ' => (text.trim_start_matches(' '), self.rest.trim_start_matches(' ')),
                _ => (&text[c.len_utf8()..], &self.rest[c.len_utf8()..]),
            };
        }
        Ok(())
    }

    fn number(&mut self, least_digits: usize, most_digits: usize, highest: u32) -> Answer<u32> {
        let digits = self.take(digits_in(self.rest).min(most_digits))?;
        digits.parse().ok().filter(|&number| digits.len() >= least_digits && number <= highest).ok_or(Fault)
    }

    fn name(&mut self, names: &[&str], is_short: bool) -> Answer<u32> {
        let mut names = (1..).zip(names.iter().map(|name| if is_short { &name[..3] } else { name }));
        let is_next = |(_, name): &(u32, &str)| {
            self.rest.get(..name.len()).is_some_and(|next| next.eq_ignore_ascii_case(name))
        };
        let (number, name) = names.find(is_next).ok_or(Fault)?;
        self.take(name.len()).map(|_| number)
    }

    fn field(&mut self, field: &str) -> Answer<()> {
        for _ in field.matches('_') {
            self.rest = self.rest.strip_prefix(' ').unwrap_or(self.rest);
        }
        let least = if field.starts_with('0') { field.len() } else { 1 };
        match field {
            "" => {}
            "January" | "Jan" => self.month = Some(self.name(&MONTHS, field == "Jan")?),
            "Monday" | "Mon" => drop(self.name(&WEEKDAYS, field == "Mon")?),
            "2006" => self.year = self.number(4, 4, 9999)?,
            "06" => {
                self.year = self.number(2, 2, 99).map(|year| year + if year < 69 { 2000 } else { 1900 })?
            }
            "1" | "01" => self.month = Some(self.number(least, 2, 12)?),
            "2" | "02" | "_2" => self.day = Some(self.number(least, 2, 99)?),
            "002" | "__2" => self.day_of_year = Some(self.number(least, 3, 999)?),
            "15" => self.clock[0] = self.number(1, 2, 23)?,
            "3" | "03" => self.clock[0] = self.number(least, 2, 12)?,
            "4" | "04" => self.clock[1] = self.number(least, 2, 59)?,
            "5" | "05" => self.clock[2] = self.number(least, 2, 59)?,
            "PM" | "pm" => {
                let half = self.take(2)?;
                require(half == field || half == if field == "PM" { "AM" } else { "am" })?;
                self.is_afternoon = Some(half == field);
            }
            "MST" => self.is_utc |= self.take(abbreviation_length(self.rest).ok_or(Fault)?)? == "UTC",
            _ if is_fraction(field) => self.fraction(field)?,
            _ if field.starts_with('Z') && self.rest.starts_with('Z') => self.is_utc = self.take(1).is_ok(),
            _ => self.offset(field)?,
        }
        Ok(())
    }

    /// Zeros ask for just so many digits; nines for any, or none.
    fn fraction(&mut self, field: &str) -> Answer<()> {
        let present = self.rest.strip_prefix(['.', ',']).map_or(0, digits_in);
        let wanted = if field.ends_with('0') { field.len() - 1 } else { present };
        require(wanted <= present)?;
        if wanted > 0 {
            let digits = &self.take(wanted + 1)?[1..];
            self.clock[3] = format!("{digits:0<9.9}").parse().or(Err(Fault))?;
        }
        Ok(())
    }

    fn offset(&mut self, field: &str) -> Answer<()> {
        let sign =
            [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| self.rest.starts_with(sign)).ok_or(Fault)?;
        self.take(1)?;
        self.offset = 0;
        for (size, highest) in
            [(3600, 24), (60, 60), (1, 60)].into_iter().take(field.replace(':', "").len() / 2)
        {
            self.literal(if size < 3600 && field.contains(':') { ":" } else { "" })?;
            self.offset += sign.1 * size * i64::from(self.number(2, 2, highest)?);
        }
        Ok(())
    }

    fn time(&self) -> Option<NaiveDateTime> {
        let (year, [hour, minute, second, nanosecond]) = (self.year as i32, self.clock);
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day).filter(|date| {
                self.month.is_none_or(|month| month == date.month())
                    && self.day.is_none_or(|day| day == date.day())
            }),
            None => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1)),
        };
        let hour = match self.is_afternoon {
            Some(true) if hour < 12 => hour + 12,
            Some(false) if hour == 12 => 0,
            _ => hour,
        };
        let offset = TimeDelta::seconds(if self.is_utc { 0 } else { self.offset });
        Some(date?.and_hms_nano_opt(hour, minute, second, nanosecond)? - offset)
    }
}

/// As in `CEST`, `GMT+3` or `-03`.
fn abbreviation_length(text: &str) -> Option<usize> {
    let hours = |text: &str| {
        let digits = text.strip_prefix(['+', '-']).map(|rest| &rest[..digits_in(rest)])?;
        digits.parse::<u32>().is_ok_and(|hours| hours < 24).then_some(digits.len() + 1)
    };
    let capitals = text.bytes().take_while(u8::is_ascii_uppercase).count();
    match text.get(..4).unwrap_or(text) {
        _ if text.len() < 3 => None,
        "ChST" | "MeST" => Some(4),
        _ if text.starts_with("UTC") => Some(3),
        _ if text.starts_with("GMT") => Some(3 + hours(&text[3..]).unwrap_or(0)),
        start if capitals == 3 || (capitals == 4 && start == "WITA") => Some(capitals),
        _ if matches!(capitals, 4 | 5) && text[..capitals].ends_with('T') => Some(capitals),
        _ => hours(text),
    }
}
