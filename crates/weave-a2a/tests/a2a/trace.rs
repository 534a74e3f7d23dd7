//! W3C trace context.

use serde_json::json;
use weave_a2a::TraceContext;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPAN: &str = "00f067aa0ba902b7";

fn with_state(state: &str) -> Option<String> {
    TraceContext::generate().with_state(state).tracestate().map(str::to_owned)
}

#[test]
fn a_traceparent_is_written_as_version_00_with_the_flags_that_are_known() {
    for (version, flags, written) in
        [("00", "01", "01"), ("00", "00", "00"), ("00", "ff", "03"), ("cc", "01-more", "01")]
    {
        let context = TraceContext::parse(&format!("{version}-{TRACE}-{SPAN}-{flags}")).unwrap();
        assert_eq!(context.traceparent(), format!("00-{TRACE}-{SPAN}-{written}"));
        assert_eq!(context.is_sampled(), written != "00");
    }
}

#[test]
fn a_malformed_traceparent_is_none() {
    for malformed in [
        String::new(),
        format!("00-{TRACE}-{SPAN}"),
        format!("00-{TRACE}-{SPAN}-01-more"),
        format!("ff-{TRACE}-{SPAN}-01"),
        format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
        format!("00-{}-{SPAN}-01", "0".repeat(32)),
        format!("00-{TRACE}-{}-01", "0".repeat(16)),
        format!("00-+{}-{SPAN}-01", &TRACE[1..]),
        format!("00-é{}-{SPAN}-01", &TRACE[2..]),
        format!("00-{TRACE}0-{SPAN}-01"),
        format!("00-{TRACE}-{SPAN}-1"),
    ] {
        assert_eq!(TraceContext::parse(&malformed), None, "{malformed}");
    }
}

#[test]
fn tracestate_keeps_whole_members_within_its_bounds_and_nothing_if_one_is_malformed() {
    assert_eq!(with_state(" a=1 ,, t@b=x y\t").as_deref(), Some("a=1,t@b=x y"));
    let many: Vec<_> = (0..40).map(|n| format!("k{n}=v")).collect();
    assert_eq!(with_state(&many.join(",")), Some(many[..32].join(",")));
    let long = ["a", "b", "c"].map(|key| format!("{key}={}", "v".repeat(250)));
    assert_eq!(with_state(&long.join(",")), Some(long[..2].join(",")));
    for malformed in ["", "a=1,b", "A=1", "a=", "a=1=2", "a=1\nb=2", "a=é"] {
        assert_eq!(with_state(malformed), None, "{malformed}");
    }
}

#[test]
fn a_child_has_a_new_span_and_is_stored_whole() {
    let parent = TraceContext::generate().with_state("a=x y");
    let child = parent.child();
    assert_eq!((child.trace_id(), child.tracestate()), (parent.trace_id(), Some("a=x y")));
    assert_ne!(child.span_id(), parent.span_id());
    assert_eq!(serde_json::from_value::<TraceContext>(json!(child)).unwrap(), child);
}
