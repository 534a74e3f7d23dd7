//! Which chains the gateway takes for proof that an agent acts for one of its people.

use std::time::Duration;

use serde_json::{Value, json};
use weave::{
    a2a::{CustomRequest, Error, ErrorKind, Timestamp},
    client::exchange::{EXCHANGE_TOKEN, ExchangeToken, ExchangedToken},
    guard::chain::{Delegation, NextLink, Rights, SignedIn},
    id::User,
};

use super::Firm;
use crate::fixture::{HOUR, id};

/// A chain of two links. By default it is that of a task which the gateway has started at `front`.
#[derive(Clone)]
struct Shown {
    first: &'static str,
    person: Option<User>,
    until: Timestamp,
    rights: Rights,
    second: &'static str,
    made_for: &'static str,
    caller: &'static str,
}

impl Firm {
    async fn show(&self, shown: Shown) -> Result<ExchangedToken, Error> {
        let Shown { first, person, until, rights, second, made_for, caller } = shown;
        let identity = |name| self.office.site.ca.identity(&id(name)).unwrap().0;
        let (signed_in, request) =
            (person.map(|user| SignedIn { user, until }), ExchangeToken::digest(made_for));
        let (first_id, second_id, gateway) = (id(first), id(second), id("gateway"));
        let link = |callee| NextLink {
            acting_for: None,
            signed_in: signed_in.as_ref(),
            callee,
            rights: rights.clone(),
            purse: None,
            request: request.clone(),
        };
        let links = link(&second_id).sign(&identity(first)).unwrap()["links"].take();
        let links = serde_json::from_value(links).unwrap();
        let delegation =
            Delegation { links, rights: rights.clone(), expires_at: until, ..Delegation::default() };
        let last = NextLink { acting_for: Some((&first_id, delegation)), ..link(&gateway) };
        self.ask(caller, last.sign(&identity(second)).unwrap()).await
    }

    async fn ask(&self, caller: &str, chain: Value) -> Result<ExchangedToken, Error> {
        let request =
            CustomRequest::new(EXCHANGE_TOKEN, &ExchangeToken { audience: "calendar".into(), chain });
        self.outbound(caller).await.client("gateway").unwrap().custom(request.unwrap()).await
    }
}

#[tokio::test]
async fn only_an_unexpired_chain_from_this_gateway_to_an_allowed_caller_gets_a_token() {
    let lists_another = |name: &str, settings: &mut Value| {
        if name == "gateway" {
            settings["people"] = json!({"gateways": [id("other-gateway")]});
        }
    };
    let firm = Firm::with(lists_another).await;
    let issuer = &firm.office.issuer;
    let claims = issuer.claims("support-1");
    assert_eq!(firm.office.status(&issuer.sign("at+jwt", &claims)).await, 200);
    let person = |name| {
        Some(
            User::new("corp", name)
                .unwrap()
                .with_groups(["support"])
                .with_auth_time(claims["auth_time"].as_i64()),
        )
    };
    let good = Shown {
        first: "gateway",
        person: person("support-1"),
        until: Timestamp::now().after(HOUR / 2),
        rights: Rights::default(),
        second: "front",
        made_for: "calendar",
        caller: "front",
    };
    let past = Timestamp::from_unix_millis(Timestamp::now().unix_millis() - 2000);
    let refused = [
        (Shown { until: past, ..good.clone() }, "it has expired"),
        (Shown { first: "other-gateway", ..good.clone() }, "another gateway"),
        (Shown { first: "back", ..good.clone() }, "another gateway"),
        (Shown { person: None, ..good.clone() }, "for no person"),
        (Shown { caller: "back", ..good.clone() }, "not signed by the caller"),
        (Shown { made_for: "wiki", ..good.clone() }, "another request"),
        (
            Shown {
                rights: Rights { capabilities: Some(["pass".into()].into()), ..Rights::default() },
                ..good.clone()
            },
            "does not allow",
        ),
        (Shown { rights: Rights { deadline: Some(past), ..Rights::default() }, ..good.clone() }, "deadline"),
        (Shown { rights: Rights { depth: 0, ..Rights::default() }, ..good.clone() }, "widens"),
        (Shown { second: "stranger", caller: "stranger", ..good.clone() }, ""),
    ];
    for (shown, words) in refused {
        let error = firm.show(shown).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::PermissionDenied && error.message().contains(words),
            "{words}: {error}"
        );
    }
    for chain in [Value::Null, json!({"links": []}), json!({"links": ["a.b.c"]})] {
        assert_eq!(firm.ask("front", chain).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    // Neither another person nor another sign-in finds the token.
    let regrouped = person("support-1").map(|user| user.with_groups(["finance"]));
    for person in [person("support-2"), regrouped] {
        let error = firm.show(Shown { person, ..good.clone() }).await.unwrap_err();
        assert!(error.message().contains("holds no token"), "{error}");
    }
    assert_eq!(issuer.exchanges(), 0);

    let token = firm.show(good).await.unwrap();
    assert_eq!(issuer.verify(&token.access_token, "calendar").unwrap()["sub"], "support-1");
    assert!(token.expires_at.remaining() <= Duration::from_secs(600));
    assert!(!format!("{token:?}").contains(&token.access_token));
}
