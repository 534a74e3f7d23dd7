//! IDs and patterns through the public API.
#![cfg(test)]

use proptest::{prelude::*, test_runner::RngSeed};
use weave_id::{ParseError, PeerPattern, Principal, SpiffeId, User};

fn fits(pattern: &str, id: &str) -> bool {
    pattern.parse::<PeerPattern>().unwrap().matches(&id.parse().unwrap())
}

#[test]
fn scheme_and_trust_domain_lose_their_case_and_the_path_keeps_it() {
    let id: SpiffeId = "SPIFFE://Example.ORG/Agent/A".parse().unwrap();
    assert_eq!(id.as_str(), "spiffe://example.org/Agent/A");
    assert_eq!(id.path(), "/Agent/A");
}

#[test]
fn what_the_standard_forbids_is_refused() {
    use ParseError::*;
    for (text, error) in [
        ("https://example.org/a", Scheme),
        ("spiffe:/é", Scheme),
        ("spiffe:///a", EmptyTrustDomain),
        ("spiffe://example.org:8443/a", TrustDomainCharacter(':')),
        ("spiffe://user@example.org/a", TrustDomainCharacter('@')),
        ("spiffe://example.org/a?b", PathCharacter('?')),
        ("spiffe://example.org/a#b", PathCharacter('#')),
        ("spiffe://example.org/a%20b", PathCharacter('%')),
        ("spiffe://example.org/*", PathCharacter('*')),
        ("spiffe://example.org/a/", PathSegment),
        ("spiffe://example.org//a", PathSegment),
        ("spiffe://example.org/a/../b", PathSegment),
    ] {
        assert_eq!(text.parse::<SpiffeId>(), Err(error), "{text}");
    }
}

#[test]
fn an_id_may_have_2048_bytes_and_no_more() {
    let longest = format!("spiffe://d/{}", "a".repeat(2037));
    assert!(longest.parse::<SpiffeId>().is_ok());
    assert_eq!(format!("{longest}a").parse::<SpiffeId>(), Err(ParseError::TooLong(2048)));
}

#[test]
fn an_agent_name_is_one_segment() {
    let domain = "example.org".parse().unwrap();
    assert_eq!(SpiffeId::agent(&domain, "a").unwrap().agent_name(), Some("a"));
    assert_eq!(SpiffeId::agent(&domain, "a/b"), Err(ParseError::PathCharacter('/')));
    assert_eq!("spiffe://example.org/agent/a/b".parse::<SpiffeId>().unwrap().agent_name(), None);
}

#[test]
fn a_star_stays_inside_its_segment_and_two_stars_span() {
    assert!(fits("spiffe://example.org/agent/*", "spiffe://example.org/agent/a"));
    assert!(!fits("spiffe://example.org/agent/*", "spiffe://example.org/agent/a/prod"));
    assert!(!fits("spiffe://*/agent/admin*", "spiffe://other/x/y/agent/admin/z"));
    assert!(!fits("spiffe://*.example.org/**", "spiffe://evil.test/a.example.org/b"));
    assert!(fits("spiffe://example.org/**/prod", "spiffe://example.org/agent/a/prod"));
    assert!(!fits("spiffe://example.org/**/prod", "spiffe://example.org/agent/a/preprod"));
}

#[test]
fn a_pattern_that_could_mislead_is_refused() {
    assert_eq!("spiffe://*".parse::<PeerPattern>(), Err(ParseError::PatternWithoutPath));
    assert_eq!("spiffe://d/admin**".parse::<PeerPattern>(), Err(ParseError::PartialDoubleStar));
    assert_eq!("spiffe://d/[ab]".parse::<PeerPattern>(), Err(ParseError::PathCharacter('[')));
}

/// The definition of matching, without regard for speed.
fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [b'/', ..] if text.first().is_some_and(|next| *next != b'/') => false,
        [b'/', b'*', b'*', rest @ ..] => (0..=text.len())
            .any(|cut| text.get(cut).is_none_or(|next| *next == b'/') && by_definition(rest, &text[cut..])),
        [b'*', rest @ ..] => {
            (0..=text.len()).any(|cut| !text[..cut].contains(&b'/') && by_definition(rest, &text[cut..]))
        }
        [first, rest @ ..] => text.first() == Some(first) && by_definition(rest, &text[1..]),
    }
}

#[test]
fn a_group_is_of_one_issuer_and_a_gateway_lends_people_no_identity() {
    let gateway: SpiffeId = "spiffe://d/gateway".parse().unwrap();
    let user = User::new("corp", "a").unwrap().with_groups(["/finance/eu"]);
    let covers = |principal: &str| principal.parse::<Principal>().unwrap().matches(&gateway, Some(&user));
    assert!(covers("group:corp//finance/eu"));
    for other in [
        "group:partner//finance/eu",
        "group:corp//finance",
        "group:corp/*",
        "spiffe://d/gateway",
        "spiffe://*/**",
    ] {
        assert!(!covers(other), "{other}");
    }
    for malformed in ["finance", "group:finance", "group:corp/", "user:/a", "role:corp/a"] {
        assert!(malformed.parse::<Principal>().is_err(), "{malformed}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_person_is_named_by_their_subject_and_by_no_other(one in "(?s).{1,6}|[a_/2f.*]{1,3}", other in "[a_/2f.*]{1,3}") {
        let [user, another] = [&one, &other].map(|subject| User::new("corp", subject).unwrap());
        prop_assert_eq!(User::from_id(user.id()), Some(user.clone()));
        prop_assert_eq!(user.id() == another.id(), one == other);
        let (named, gateway): (Principal, SpiffeId) = (format!("user:corp/{other}").parse()?, "spiffe://d/g".parse()?);
        prop_assert_eq!(named.matches(&gateway, Some(&user)), one == other);
        prop_assert!(!named.matches(another.id(), None));
        prop_assert!(!user.to_string().chars().any(char::is_control));
    }

    #[test]
    fn matching_follows_its_definition(
        pattern in r"(/(\*\*|\*|(\*?[ab]){1,2}\*?)){1,4}",
        path in "(/[ab]{1,3}){1,4}",
    ) {
        let expected = by_definition(pattern.as_bytes(), path.as_bytes());
        prop_assert_eq!(fits(&format!("spiffe://d{pattern}"), &format!("spiffe://d{path}")), expected);
    }

    #[test]
    fn whatever_parses_survives_json(text in "(?i:spiffe)://[a-cA-C./*é]{0,8}") {
        if let Ok(id) = text.parse::<SpiffeId>() {
            prop_assert_eq!(serde_json::from_value::<SpiffeId>(serde_json::json!(id)).unwrap(), id);
        }
    }
}

#[test]
fn a_template_gives_a_name_one_id_and_an_id_at_most_one_name() {
    let domain = "example.org".parse().unwrap();
    for (template, path, strangers) in [
        (
            "/ns/agents/sa/{name}",
            "/ns/agents/sa/a.b",
            ["/ns/other/sa/a.b", "/ns/agents/sa/a/b", "/agent/a.b"],
        ),
        ("/ns/{name}/sa/{name}", "/ns/a.b/sa/a.b", ["/ns/a.b/sa/a.c", "/ns/a/sa/a.b", "/ns/a/b/sa/a/b"]),
        (
            "/sa/weave-{name}-prod",
            "/sa/weave-a.b-prod",
            ["/sa/weave--prod", "/sa/weave-prod", "/sa/weave-..-prod"],
        ),
    ] {
        let template: weave_id::IdTemplate = template.parse().unwrap();
        let id = template.id(&domain, "a.b").unwrap();
        assert_eq!((id.path(), template.name(&id)), (path, Some("a.b")));
        assert!(template.id(&domain, "a/b").is_err() && template.id(&domain, "").is_err());
        for stranger in strangers {
            assert_eq!(template.name(&format!("spiffe://example.org{stranger}").parse().unwrap()), None);
        }
    }
    for wrong in ["/sa/worker", "sa/{name}", "spiffe://example.org/{name}", "/ns/{namespace}/sa/{name}"] {
        assert_eq!(wrong.parse::<weave_id::IdTemplate>(), Err(ParseError::Template), "{wrong}");
    }
    assert!("/sa/{name}/".parse::<weave_id::IdTemplate>().is_err());
}
