//! One page of metrics, for one agent or several.

use std::{collections::BTreeMap, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};

/// Readings on their way to Prometheus's text format, which wants each metric's series together.
#[derive(Debug, Default)]
pub struct Exposition(Metrics);

/// One agent's part of an [`Exposition`].
#[derive(Debug)]
pub struct Readings<'a> {
    metrics: &'a mut Metrics,
    agent_name: Arc<str>,
}

#[derive(Debug, Default)]
struct Metrics(BTreeMap<&'static str, Metric>);

#[derive(Debug)]
struct Metric {
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, Value)>,
}

type Labels = Vec<(&'static str, Arc<str>)>;

#[derive(Debug)]
pub(super) enum Value {
    Count(u64),
    Level(i64),
    Histogram(Histogram),
}

impl Exposition {
    /// The part whose series have this `agent_name`.
    pub fn of(&mut self, agent_name: &str) -> Readings<'_> {
        Readings { metrics: &mut self.0, agent_name: agent_name.into() }
    }

    /// The page, in version 0.0.4 of the text format.
    pub fn into_text(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.0));
        let mut text = String::new();
        // Only the writer can fail, and a string does not.
        prometheus_text::encode(&mut text, &registry).ok();
        text
    }
}

impl Readings<'_> {
    /// Adds a count that is kept elsewhere. `_total` is added to the name.
    pub fn counter(&mut self, name: &'static str, help: &'static str, count: u64) {
        self.push(name, help, MetricType::Counter, [], Value::Count(count));
    }

    /// Adds a number that is kept elsewhere.
    pub fn gauge(&mut self, name: &'static str, help: &'static str, level: i64) {
        self.push(name, help, MetricType::Gauge, [], Value::Level(level));
    }

    pub(super) fn push(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: impl IntoIterator<Item = (&'static str, Arc<str>)>,
        value: Value,
    ) {
        let labels = [("agent_name", self.agent_name.clone())].into_iter().chain(labels).collect();
        let metric = self.metrics.0.entry(name).or_insert(Metric { help, kind, series: Vec::new() });
        metric.series.push((labels, value));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Metric { help, kind, series }) in &self.0 {
            let mut metric = page.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let labels: Vec<_> = labels.iter().map(|(name, value)| (*name, &**value)).collect();
                let line = metric.encode_family(&labels)?;
                match value {
                    Value::Count(count) => ConstCounter::new(*count).encode(line),
                    Value::Level(level) => ConstGauge::new(*level).encode(line),
                    Value::Histogram(histogram) => histogram.encode(line),
                }?;
            }
        }
        Ok(())
    }
}
