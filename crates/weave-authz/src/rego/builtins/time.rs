//! Times, as nanoseconds since 1970, and durations.

use chrono::{DateTime, Datelike, Local, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;
use regorus::Value;

use super::{
    Answer, Builtin, Fault, builtin, layout,
    number::{integer, whole},
    require,
    value::{array, list, text},
};

/// The tables of zones end here. Later years follow the rules of these.
const LAST_YEARS: std::ops::RangeInclusive<i32> = 2072..=2099;
/// Go counts from this long before the year 0.
const YEARS_BEFORE_ZERO: i64 = 292_277_022_400;
const DAYS_IN_400_YEARS: i128 = 146_097;
const NANOSECONDS_IN: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];
const HOURS_IN: [(&str, f64); 3] = [("d", 24.0), ("w", 7.0 * 24.0), ("y", 365.0 * 24.0)];

pub(super) const BUILTINS: &[Builtin] = &[
    // The rewritten policy asks regorus, whose clock stands still during an evaluation.
    builtin("time.now_ns", 0, |_| Err(Fault)),
    builtin("time.parse_ns", 2, |a| nanoseconds(layout::parse(&text(&a[0])?, &text(&a[1])?)?)),
    builtin("time.parse_rfc3339_ns", 1, |a| nanoseconds(layout::parse("RFC3339", &text(&a[0])?)?)),
    builtin("time.parse_duration_ns", 1, |a| duration(&text(&a[0])?)),
    builtin("time.format", 1, |a| {
        let (time, layout) =
            (Time::of(&a[0])?, array(&a[0]).ok().and_then(|all| all.get(2)).map(text).transpose()?);
        let layout = layout.filter(|layout| !layout.is_empty()).unwrap_or("RFC3339Nano".into());
        let (offset, zone) = time.zone.at(time.utc);
        Ok(layout::format(&layout, time.local(), offset, &zone).into())
    }),
    builtin("time.date", 1, |a| Ok(list(fields(Time::of(&a[0])?.local()).into_iter().take(3)))),
    builtin("time.clock", 1, |a| Ok(list(fields(Time::of(&a[0])?.local()).into_iter().skip(3)))),
    builtin("time.weekday", 1, |a| Ok(layout::format("Monday", Time::of(&a[0])?.local(), 0, "").into())),
    builtin("time.add_date", 4, |a| Time::of(&a[0])?.add(integer(&a[1])?, integer(&a[2])?, integer(&a[3])?)),
    builtin("time.diff", 2, |a| {
        let (first, second) = (Time::of(&a[0])?, Time::of(&a[1])?);
        let local = |utc| Time { utc, ..first }.local();
        Ok(difference(local(first.utc.min(second.utc)), local(first.utc.max(second.utc))))
    }),
];

#[derive(Clone, Copy)]
enum Zone {
    Named(Tz),
    Local,
}

#[derive(Clone, Copy)]
struct Time {
    utc: NaiveDateTime,
    zone: Zone,
}

impl Zone {
    /// The seconds that it is ahead of UTC at a time, and its abbreviation then.
    fn at(self, utc: NaiveDateTime) -> (i32, String) {
        let Self::Named(zone) = self else {
            let offset = Local.offset_from_utc_datetime(&utc).local_minus_utc();
            return (offset, if offset == 0 { "UTC" } else { "" }.to_owned());
        };
        let same_calendar =
            |other: &NaiveDateTime| (other.weekday(), other.ordinal()) == (utc.weekday(), utc.ordinal());
        let earlier =
            LAST_YEARS.filter(|_| utc.year() > *LAST_YEARS.end()).filter_map(|year| utc.with_year(year));
        let offset = zone.offset_from_utc_datetime(&{ earlier }.find(same_calendar).unwrap_or(utc));
        (offset.fix().local_minus_utc(), offset.to_string())
    }

    fn offset(self, utc: NaiveDateTime) -> TimeDelta {
        TimeDelta::seconds(self.at(utc).0.into())
    }
}

impl Time {
    /// `NANOSECONDS`, or `[NANOSECONDS, ZONE, LAYOUT]` without any of its last members.
    fn of(value: &Value) -> Answer<Self> {
        let (instant, rest) =
            array(value).unwrap_or(std::slice::from_ref(value)).split_first().ok_or(Fault)?;
        let names = rest.iter().take(2).map(text).collect::<Answer<Vec<_>>>()?;
        let zone = match names.first().map(|name| &**name) {
            None | Some("") => Zone::Named(Tz::UTC),
            Some("Local") => Zone::Local,
            Some(name) => Zone::Named(name.parse().or(Err(Fault))?),
        };
        let utc = DateTime::from_timestamp_nanos(whole(instant)?.try_into().or(Err(Fault))?).naive_utc();
        Ok(Self { utc, zone })
    }

    fn local(self) -> NaiveDateTime {
        self.utc + self.zone.offset(self.utc)
    }

    /// A day that the month does not have runs over into the next. As in Go, each count wraps around at 64 bits.
    fn add(self, years: i64, months: i64, days: i64) -> Answer {
        let local = self.local();
        let months = months.wrapping_add(local.month0().into());
        let year = years.wrapping_add(local.year().into()).wrapping_add(months.div_euclid(12));
        let month = months.rem_euclid(12) as u32 + 1;
        // Go's years start in March, and have no sign.
        let shift = YEARS_BEFORE_ZERO - i64::from(month < 3);
        let year = i128::from(year.wrapping_add(shift).cast_unsigned()) - i128::from(shift);
        let first = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, 1).ok_or(Fault)?;
        let days = year.div_euclid(400) * DAYS_IN_400_YEARS + i128::from(days) + i128::from(local.day0());
        let seconds = i128::from(first.and_time(local.time()).and_utc().timestamp()) + days * 86_400;
        let moved = DateTime::from_timestamp(seconds as i64, local.nanosecond());
        let local = moved.filter(|time| (1..9999).contains(&time.year())).ok_or(Fault)?.naive_utc();
        nanoseconds(local - self.zone.offset(local - self.zone.offset(local)))
    }
}

fn nanoseconds(utc: NaiveDateTime) -> Answer {
    utc.and_utc().timestamp_nanos_opt().map(Value::from).ok_or(Fault)
}

fn fields(time: NaiveDateTime) -> [i64; 6] {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i64::from);
    [time.year().into(), month, day, hour, minute, second]
}

/// Field by field, borrowing from the next larger one. A month is as long as the earlier time's.
fn difference(earlier: NaiveDateTime, later: NaiveDateTime) -> Value {
    let (mut difference, start) = (fields(later), fields(earlier));
    let sizes = [0, 12, earlier.num_days_in_month().into(), 24, 60, 60];
    for field in (0..6).rev() {
        difference[field] -= start[field];
        if field > 0 && difference[field] < 0 {
            difference[field] += sizes[field];
            difference[field - 1] -= 1;
        }
    }
    list(difference)
}

/// As in `-1h30m`, or `1.5d`.
fn duration(text: &str) -> Answer {
    let (mut rest, mut total) = (text.strip_prefix(['-', '+']).unwrap_or(text), 0_i128);
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    require(!rest.is_empty())?;
    while !rest.is_empty() && (rest != "0" || text.len() > 2) {
        let (amount, after) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(Fault)?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let float: f64 = amount.parse().or(Err(Fault))?;
        let (amount, unit) = match HOURS_IN.iter().find(|(name, _)| *name == unit) {
            Some((_, hours)) => ((float * hours).to_string(), "h"),
            None => (amount.to_owned(), unit),
        };
        let size = NANOSECONDS_IN.iter().find(|(name, _)| *name == unit).ok_or(Fault)?.1;
        let (whole, fraction) = amount.split_once('.').unwrap_or((&amount, ""));
        let fraction = &fraction[..fraction.len().min(18)];
        let [whole, parts] =
            [whole, fraction].map(|digits| format!("0{digits}").parse::<u64>().or(Err(Fault)));
        let part_size = size as f64 / 10_f64.powi(fraction.len() as i32);
        total += i128::from(whole?) * i128::from(size) + (parts? as f64 * part_size) as i128;
        require(total <= 1 << 63)?;
        rest = after;
    }
    i64::try_from(if text.starts_with('-') { -total } else { total }).map(Value::from).or(Err(Fault))
}
