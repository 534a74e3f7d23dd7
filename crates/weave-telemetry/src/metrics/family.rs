//! Metrics with labels. Recording in a series that exists allocates nothing.

use std::{array, sync::Arc, time::Duration};

use parking_lot::RwLock;
use prometheus_client::metrics::{MetricType, counter::Counter, gauge::Gauge, histogram::Histogram};

use super::{OTHER, Readings, exposition::Value, is_fit};

const MAX_SERIES: usize = 2000;
/// Each is a dozen or more lines.
const MAX_HISTOGRAM_SERIES: usize = 500;

/// A label's name, and whether its values need a bound.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Label {
    /// Its values are a short list in the program.
    Fixed(&'static str),
    /// Its values come from outside. Once the metric is full, a new series has [`OTHER`] here.
    Open(&'static str),
}

/// Counts that only rise, in up to 2,000 series. `_total` is added to the name.
#[derive(Debug)]
pub struct Counters<const N: usize>(Family<Counter, N>);

/// Numbers that rise and fall, in up to 2,000 series.
#[derive(Debug)]
pub struct Gauges<const N: usize>(Family<Gauge, N>);

/// Durations by bucket, in up to 500 series.
#[derive(Debug)]
pub struct Histograms<const N: usize> {
    family: Family<Histogram, N>,
    buckets: &'static [f64],
}

#[derive(Debug)]
struct Family<M, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [Label; N],
    limit: usize,
    /// Sorted by values, which can then be looked up while they are only borrowed.
    series: RwLock<Vec<([Arc<str>; N], M)>>,
}

impl<const N: usize> Counters<N> {
    /// With no series yet.
    pub fn new(name: &'static str, help: &'static str, labels: [Label; N]) -> Self {
        Self(Family::new(name, help, labels, MAX_SERIES))
    }

    /// Adds one.
    pub fn increment(&self, values: [&str; N]) {
        self.add(values, 1);
    }

    /// Adds `amount`. With 0 it makes the series, so that a rate shows its first rise.
    pub fn add(&self, values: [&str; N], amount: u64) {
        self.0.record(values, Counter::default, |counter| {
            counter.inc_by(amount);
        });
    }

    /// Adds every series to `readings`.
    pub fn expose(&self, readings: &mut Readings<'_>) {
        self.0.expose(readings, MetricType::Counter, |counter| Value::Count(counter.get()));
    }
}

impl<const N: usize> Gauges<N> {
    /// With no series yet.
    pub fn new(name: &'static str, help: &'static str, labels: [Label; N]) -> Self {
        Self(Family::new(name, help, labels, MAX_SERIES))
    }

    /// Adds `amount`, which may be negative.
    pub fn add(&self, values: [&str; N], amount: i64) {
        self.0.record(values, Gauge::default, |gauge| {
            gauge.inc_by(amount);
        });
    }

    /// Adds every series to `readings`.
    pub fn expose(&self, readings: &mut Readings<'_>) {
        self.0.expose(readings, MetricType::Gauge, |gauge| Value::Level(gauge.get()));
    }
}

impl<const N: usize> Histograms<N> {
    /// With no series yet. `buckets` are upper bounds in seconds, in rising order.
    pub fn new(name: &'static str, help: &'static str, labels: [Label; N], buckets: &'static [f64]) -> Self {
        Self { family: Family::new(name, help, labels, MAX_HISTOGRAM_SERIES), buckets }
    }

    /// Records one duration.
    pub fn observe(&self, values: [&str; N], duration: Duration) {
        let make = || Histogram::new(self.buckets.iter().copied());
        self.family.record(values, make, |histogram| histogram.observe(duration.as_secs_f64()));
    }

    /// Adds every series to `readings`.
    pub fn expose(&self, readings: &mut Readings<'_>) {
        self.family.expose(readings, MetricType::Histogram, Value::Histogram);
    }
}

impl<M: Clone, const N: usize> Family<M, N> {
    fn new(name: &'static str, help: &'static str, labels: [Label; N], limit: usize) -> Self {
        Self { name, help, labels, limit, series: RwLock::default() }
    }

    fn record(&self, mut values: [&str; N], make: impl FnOnce() -> M, update: impl FnOnce(&M)) {
        {
            let series = self.series.read();
            let mut place = find(&series, &values);
            if place.is_err() {
                values = self.bounded(&series, values);
                place = find(&series, &values);
            }
            if let Ok(index) = place {
                return update(&series[index].1);
            }
        }
        let mut series = self.series.write();
        // Others may have taken the last places between the two locks.
        let values = self.bounded(&series, values);
        let index = find(&series, &values).unwrap_or_else(|index| {
            series.insert(index, (values.map(Arc::from), make()));
            index
        });
        update(&series[index].1);
    }

    fn bounded<'a>(&self, series: &[([Arc<str>; N], M)], values: [&'a str; N]) -> [&'a str; N] {
        let values = values.map(|value| if is_fit(value) { value } else { OTHER });
        if series.len() < self.limit || find(series, &values).is_ok() {
            return values;
        }
        array::from_fn(|index| match self.labels[index] {
            Label::Fixed(_) => values[index],
            Label::Open(_) => OTHER,
        })
    }

    fn expose(&self, readings: &mut Readings<'_>, kind: MetricType, read: fn(M) -> Value) {
        // A copy, so that no call waits while a page is made.
        let series = self.series.read().clone();
        let names = self.labels.map(|(Label::Fixed(name) | Label::Open(name))| name);
        for (values, metric) in series {
            readings.push(self.name, self.help, kind, names.into_iter().zip(values), read(metric));
        }
    }
}

fn find<M, const N: usize>(series: &[([Arc<str>; N], M)], values: &[&str; N]) -> Result<usize, usize> {
    series.binary_search_by(|(known, _)| known.iter().map(|value| &**value).cmp(values.iter().copied()))
}
