//! Discovery, as the hub answers it.

use weave_agent::{CallError, Capability};
use weave_authz::Verdict;
use weave_hub::{HubClient, Liveness, Query, Registration};

use crate::{
    fleet::{Fleet, id, settings},
    registering::field_of,
};

/// Each agent as `name:capability,capability`, from all pages.
async fn found(hub: &HubClient, query: Query) -> Vec<String> {
    let agents = hub.discover_up_to(&query, usize::MAX).await.unwrap();
    let describe = |agent: weave_hub::ListedAgent| {
        let capabilities: Vec<_> = agent.capabilities.into_iter().map(|capability| capability.name).collect();
        format!("{}:{}", agent.name, capabilities.join(","))
    };
    agents.into_iter().map(describe).collect()
}

#[tokio::test]
async fn each_kind_of_filter_must_fit_by_any_of_its_values() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    fleet.party("docs").register(&[("search", &["find", "text"]), ("index", &["write"])], "a").await;
    fleet.party("web").register(&[("search_web", &["find"])], "a").await;
    fleet.party("ns/bare").register(&[], "a").await;
    let hub = fleet.party("web").hub();
    hub.heartbeat("a", Liveness::Degraded).await.unwrap();

    let all = Query::default;
    let cases: [(Query, &[&str]); 14] = [
        (all(), &["docs:search,index", "web:search_web", "bare:"]),
        (all().capability("search"), &["docs:search"]),
        (all().capability("search*"), &["docs:search", "web:search_web"]),
        (all().capability("*a*_*b"), &["web:search_web"]),
        (all().capability("search*search"), &[]),
        (all().tag("write").tag("text"), &["docs:search,index"]),
        (all().tag("write").capability("search"), &[]),
        (all().tag("find").health(Liveness::Healthy), &["docs:search"]),
        (all().health(Liveness::Degraded).health(Liveness::Down), &["web:search_web"]),
        (all().agent("web").agent("w*").agent("absent"), &["web:search_web"]),
        (all().agent("doc"), &[]),
        (all().agent("spiffe://example.org/ns/*"), &["bare:"]),
        (all().agent("*").tag("f*"), &["docs:search", "web:search_web"]),
        (all().agent("docs").tag("find"), &["docs:search"]),
    ];
    for (query, expected) in cases {
        assert_eq!(found(&hub, query.clone()).await, expected, "{query:?}");
        assert_eq!(found(&hub, query.clone().page_size(1)).await, expected, "{query:?}");
    }
    for (query, field) in [
        (all().page_size(0), "pageSize"),
        (all().page_size(501), "pageSize"),
        (all().page_token("nonsense"), "pageToken"),
        (all().tag(""), "tags"),
        ((0..33).fold(all(), |query, _| query.capability("a")), "capabilities"),
    ] {
        assert_eq!(field_of(hub.discover(&query).await), field);
    }
}

#[tokio::test]
async fn schemas_come_only_when_asked_for() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let (worker, hub) = (fleet.party("worker"), fleet.party("worker").hub());
    let measure = Capability::new("measure", |_, text: String| async move { Ok(text.len()) });
    let agent = worker.start(worker.builder().capability(measure)).await;
    hub.register(&Registration::new(&agent.card(), "a", agent.local_addr().try_into().unwrap()))
        .await
        .unwrap();

    let capability = async |with_schemas| {
        let page = hub.discover(&Query::default().include_schemas(with_schemas)).await.unwrap();
        page.agents[0].capabilities[0].clone()
    };
    let (whole, bare) = (capability(true).await, capability(false).await);
    assert_eq!(whole.input_schema.unwrap()["type"], "string");
    assert_eq!(whole.output_schema.unwrap()["type"], "integer");
    assert_eq!((bare.input_schema, bare.output_schema), (None, None));
}

#[tokio::test]
async fn policy_hides_agents_from_one_asker() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    for name in ["a", "b-secret", "c", "d-secret", "e-secret"] {
        let tag = if name.ends_with("secret") { "secret" } else { "open" };
        fleet.party(name).register(&[("work", &["all"]), ("other", &[tag])], "a").await;
    }
    fleet.hub_policy.set(|input| {
        let tags = input.arguments().and_then(|arguments| arguments["tags"].as_array());
        let is_secret = input.action() == "ShowAgent" && tags.unwrap().contains(&"secret".into());
        if is_secret && *input.caller() == id("guest") { Verdict::denied() } else { Verdict::allow() }
    });
    let (guest, query) = (fleet.party("guest").hub(), Query::default().tag("all"));
    assert_eq!(found(&guest, query.clone().page_size(1)).await, ["a:work", "c:work"]);
    assert_eq!(found(&fleet.party("staff").hub(), query.clone()).await.len(), 5);

    fleet.hub_policy.set(|input| match input.action() {
        "ShowAgent" => Verdict::failed("broken"),
        _ => Verdict::allow(),
    });
    assert!(
        matches!(guest.discover(&query).await, Err(CallError::Unreachable(_))),
        "no answer is not an empty page"
    );
}

#[tokio::test]
async fn past_its_rate_a_caller_gets_a_short_page_that_names_no_hidden_agent() {
    let fleet = Fleet::new();
    // That is a burst of twenty agents.
    let _hub = fleet.start_hub(settings().discovery_rate(1)).await;
    fleet.party("a").register(&[], "a").await;
    for number in 0..40 {
        fleet.party(&format!("secret-{number:02}")).register(&[], "a").await;
    }
    fleet.hub_policy.set(|input| {
        let is_secret =
            input.arguments().is_some_and(|arguments| arguments["agent"].to_string().contains("secret"));
        if is_secret { Verdict::denied() } else { Verdict::allow() }
    });

    let greedy = fleet.party("greedy").hub();
    let page = greedy.discover(&Query::default()).await.unwrap();
    assert_eq!(page.agents.len(), 1);
    assert!(!page.next_page_token.is_empty() && !page.next_page_token.contains("secret"), "{page:?}");
    while !matches!(greedy.discover(&Query::default()).await, Err(CallError::RateLimited(_))) {}

    let decisions = || fleet.hub_audit.records().len();
    let before = decisions();
    let modest = fleet.party("modest").hub();
    let rest = modest
        .discover(&Query::default().agent("a").agent("secret-0*").page_token(page.next_page_token))
        .await;
    assert_eq!(rest.unwrap(), Default::default());
    assert!(decisions() - before < 10, "the walk went on after the hidden agents");
    assert_eq!(found(&modest, Query::default().agent("a")).await, ["a:"]);
}

#[tokio::test]
async fn large_cards_shorten_a_page_and_a_walk_misses_nobody() {
    let fleet = Fleet::new();
    let _hub = fleet.start_hub(settings()).await;
    let names: Vec<_> = (0..140).map(|number| format!("agent-{number:03}")).collect();
    for (number, name) in names.iter().enumerate() {
        let party = fleet.party(name);
        let mut card = party.card(&[("work", &["all"])]);
        card.description = "x".repeat(if number < 12 { 100 << 10 } else { 1 });
        party.hub().register(&party.registration(card, "a")).await.unwrap();
    }
    let (hub, query) = (fleet.party("asker").hub(), Query::default().tag("all").page_size(500));
    assert_eq!(hub.discover(&query).await.unwrap().agents.len(), 11);
    assert_eq!(found(&hub, query).await, names.iter().map(|name| format!("{name}:work")).collect::<Vec<_>>());
}
