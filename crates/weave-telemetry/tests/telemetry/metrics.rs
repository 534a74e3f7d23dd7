use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use weave_telemetry::metrics::{
    Answer, Counters, Exposition, Histograms, Label, MetricsListener, Monitored, OTHER, Readings, Vocabulary,
};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Subject {
    is_broken: AtomicBool,
}

impl Monitored for Subject {
    fn is_alive(&self) -> bool {
        !self.is_broken.load(Relaxed)
    }

    fn obstacles(&self) -> Answer<'_, Vec<String>> {
        Box::pin(async { if self.is_alive() { vec![] } else { vec!["audit".into(), "server".into()] } })
    }

    fn expose(&self, readings: &mut Readings<'_>) {
        readings.counter("wheels", "Wheels.", 4);
        readings.gauge("speed", "Speed.", 7);
    }
}

fn page(expose: impl FnOnce(&mut Readings<'_>)) -> String {
    let mut exposition = Exposition::default();
    expose(&mut exposition.of("a"));
    exposition.into_text()
}

fn samples(page: &str) -> Vec<&str> {
    page.lines().filter(|line| !line.starts_with('#')).collect()
}

async fn listener() -> (MetricsListener, SocketAddr) {
    let listener = MetricsListener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let address = listener.local_addr();
    (listener, address)
}

/// What comes until the listener closes or resets the connection.
async fn rest(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut answer)).await.unwrap().ok();
    String::from_utf8(answer).unwrap()
}

async fn exchange(address: SocketAddr, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let answer = rest(stream).await;
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(address, &format!("GET {path} HTTP/1.1\r\nhost: {address}\r\n\r\n")).await
}

#[test]
fn a_full_metric_keeps_its_fixed_labels_and_loses_no_count() {
    let counters = Counters::new("hits", "Hits.", [Label::Open("who"), Label::Fixed("kind")]);
    thread::scope(|scope| {
        for kind in ["good", "bad", "good", "bad"] {
            let counters = &counters;
            scope.spawn(move || (0..3000).for_each(|who| counters.increment([&who.to_string(), kind])));
        }
    });
    let page = page(|readings| counters.expose(readings));
    let count = |line: &&str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(samples(&page).len(), 2002);
    assert_eq!(samples(&page).iter().filter(|line| line.contains("bad")).map(count).sum::<u64>(), 6000);
    assert!(page.contains(r#"hits_total{agent_name="a",who="(other)",kind="good"}"#));
}

#[test]
fn a_label_stays_text() {
    let counters = Counters::new("hits", "Hits.", [Label::Open("who")]);
    for who in ["a\"} 1\nforged 1", "\u{1b}[2J", &"long".repeat(100), r#"back\ "quote" é"#] {
        counters.increment([who]);
    }
    assert_eq!(
        samples(&page(|readings| counters.expose(readings))),
        [
            r#"hits_total{agent_name="a",who="(other)"} 3"#,
            r#"hits_total{agent_name="a",who="back\\ \"quote\" é"} 1"#
        ]
    );
}

#[test]
fn a_histogram_counts_up_to_each_bound() {
    let waits = Histograms::new("wait_seconds", "Waits.", [], &[0.5, 1.0]);
    for millis in [250, 1000, 4000] {
        waits.observe([], Duration::from_millis(millis));
    }
    let page = page(|readings| waits.expose(readings));
    for line in [
        r#"wait_seconds_bucket{agent_name="a",le="0.5"} 1"#,
        r#"wait_seconds_bucket{agent_name="a",le="1"} 2"#,
        r#"wait_seconds_bucket{agent_name="a",le="+Inf"} 3"#,
        r#"wait_seconds_sum{agent_name="a"} 5.25"#,
    ] {
        assert!(samples(&page).contains(&line), "{line} in {page}");
    }
}

#[test]
fn spare_words_leave_half_of_a_vocabulary_to_the_rest() {
    let names = Vocabulary::new(4);
    assert_eq!(["a", "b", "c", "a"].map(|word| names.admit_if_spare(word)), ["a", "b", OTHER, "a"]);
    assert_eq!(["\n", "d", "e", "f"].map(|word| names.admit(word)), [OTHER, "d", "e", OTHER]);
    assert_eq!(["e", "c"].map(|word| names.recall(word)), ["e", OTHER]);
    assert_eq!(names.words(), ["a", "b", "d", "e"]);
}

#[tokio::test]
async fn agents_share_a_page_and_any_of_them_fails_a_probe() {
    let (listener, address) = listener().await;
    assert_eq!(get(address, "/health/live").await.0, 200);
    assert_eq!(get(address, "/health/ready").await.0, 503);

    let second = Arc::new(Subject::default());
    let _first = listener.register("first", Arc::new(Subject::default())).unwrap();
    let registration = listener.register("second", second.clone()).unwrap();
    assert!(listener.register("second", second.clone()).is_none());
    assert_eq!(get(address, "/health/ready").await, (200, "ready\n".into()));
    let expected = "# HELP speed Speed.\n# TYPE speed gauge\n\
        speed{agent_name=\"first\"} 7\nspeed{agent_name=\"second\"} 7\n\
        # HELP wheels_total Wheels.\n# TYPE wheels_total counter\n\
        wheels_total{agent_name=\"first\"} 4\nwheels_total{agent_name=\"second\"} 4\n";
    assert_eq!(get(address, "/metrics?any=query").await, (200, expected.into()));

    second.is_broken.store(true, Relaxed);
    assert_eq!(get(address, "/health/live").await, (503, "not live\nsecond: server\n".into()));
    assert_eq!(get(address, "/health/ready").await, (503, "not ready\nsecond: audit, server\n".into()));
    drop(registration);
    assert_eq!(get(address, "/health/ready").await.0, 200);
}

#[tokio::test]
async fn other_requests_are_refused() {
    let (_listener, address) = listener().await;
    let huge = format!("GET /metrics HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(17_000));
    for (request, status) in [
        ("GET /secrets HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("GET /metrics HTTP/1.1\r\nhost: rebound.example:9090\r\n\r\n", 421),
        ("GET /metrics HTTP/1.1\r\nhost: LocalHost:9090\r\n\r\n", 200),
        ("GET /metrics HTTP/1.1\r\nhost: [::1]:9090\r\n\r\n", 200),
        ("\u{16}\u{3}\u{1}not HTTP\r\n\r\n", 400),
        (&huge, 431),
    ] {
        assert_eq!(exchange(address, request).await.0, status, "{request:.60}");
    }
    assert_eq!(exchange(address, "HEAD /health/live HTTP/1.0\r\n\r\n").await, (200, String::new()));
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe() {
    let (_listener, address) = listener().await;
    let mut idle = Vec::new();
    for _ in 0..64 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(get(address, "/health/live").await.0, 200);

    let mut oldest = idle.swap_remove(0);
    oldest.write_all(b"GET /health/live HTTP/1.1\r\n\r\n").await.ok();
    assert_eq!(rest(oldest).await, "");
}

#[tokio::test]
async fn the_port_is_free_once_its_last_user_is_gone() {
    let (listener, address) = listener().await;
    let registration = listener.register("a", Arc::new(Subject::default()));
    drop(listener);
    assert_eq!(get(address, "/health/ready").await.0, 200);
    drop(registration);
    assert_eq!(MetricsListener::bind(address).await.unwrap().local_addr(), address);
}
