//! Approvers who sign in at a gateway, beside those who hold SVIDs.

use serde_json::{Value, json};
use weave_a2a::{CustomRequest, Task, Timestamp};
use weave_agent::{ApprovalAnswer, ApprovalDecision, Approvals, Outbound, User};

use super::{Office, REVIEWERS, is_denied, request_id};
use crate::world::{ask, id, task};

const FINANCE: &str = "group:corp/finance";

fn person(subject: &str) -> User {
    User::new("corp", subject).unwrap().with_groups(["finance"])
}

/// Each link is the name of an SVID and the subject of its holder.
async fn office(links: &[(&str, &str)]) -> Office {
    Office::with(|worker| {
        let builder = worker.builder().gateways([id("gateway").as_str().parse().unwrap()]);
        links.iter().fold(builder, |builder, (svid, holder)| builder.svid_holder(id(svid), person(holder)))
    })
    .await
}

impl Office {
    fn signed_in(&self, user: &User) -> Outbound {
        self.world.member("gateway").outbound().for_user(user.clone())
    }

    fn desk_of(&self, user: &User) -> Approvals {
        self.signed_in(user).approvals("worker").unwrap()
    }

    async fn request_by(&self, user: &User, input: Value) -> (Task, String) {
        let client = self.signed_in(user).client("worker").unwrap();
        let waiting = task(client.send_message(ask("deploy", input)).await);
        let id = request_id(&waiting);
        (waiting, id)
    }
}

async fn approve(desk: Approvals, request: &str) -> ApprovalAnswer {
    desk.decide(ApprovalDecision::approve(request)).await.unwrap()
}

/// Checks that the request is hidden, and that it cannot be decided.
async fn is_shut_out(desk: Approvals, request: &str) -> bool {
    desk.list("").await.unwrap().approvals.is_empty()
        && desk.get(request).await.unwrap().is_none()
        && is_denied(desk.decide(ApprovalDecision::approve(request)).await)
}

/// Why the request is listed and yet cannot be approved, which the list and the refusal must agree on.
async fn hindrance(approver: Outbound, request: &str) -> (String, String) {
    let listed = approver.approvals("worker").unwrap().list("").await.unwrap().approvals;
    let hindrance = listed.into_iter().find(|one| one.id == request).unwrap().hindrance.unwrap();
    let approval = CustomRequest::new("DecideApproval", &ApprovalDecision::approve(request)).unwrap();
    let refusal = approver.client("worker").unwrap().custom::<Value>(approval).await.unwrap_err();
    assert_eq!((&refusal.metadata()["reason"], refusal.message()), (&hindrance.reason, &*hindrance.message));
    assert!(refusal.decision_id().is_some());
    (hindrance.reason, hindrance.message)
}

#[tokio::test]
async fn two_people_of_a_group_approve_what_a_third_asked_through_the_same_gateway() {
    let office = office(&[]).await;
    let sam = person("sam").with_email(Some("sam@example.org".into()));
    let terms = json!({"approvers": [FINANCE, "user:corp/cfo", id("gateway")], "quorum": 2});
    let (_, request) = office.request_by(&sam, terms).await;

    let support = User::new("corp", "sue").unwrap().with_groups(["support"]);
    let namesake = User::new("partner", "cfo").unwrap().with_groups(["finance"]);
    for outsider in [&sam, &support, &namesake] {
        assert!(is_shut_out(office.desk_of(outsider), &request).await, "{outsider}");
    }
    assert!(is_shut_out(office.desk("gateway"), &request).await);

    let (fay, cfo) = (person("fay"), User::new("corp", "cfo").unwrap());
    let shown = office.desk_of(&fay).list("").await.unwrap().approvals.remove(0);
    assert_eq!(shown.user, Some(sam.clone().with_groups([""; 0])));
    assert_eq!(office.worker.policy.last()["user"]["subject"], "fay");
    assert_eq!(approve(office.desk_of(&fay), &request).await.needed(), 1);
    let renamed = fay.clone().with_name(Some("Another".into()));
    assert_eq!(hindrance(office.signed_in(&renamed), &request).await.0, "already_approved");
    let answer = approve(office.desk_of(&cfo), &request).await;
    assert!(answer.is_approved() && answer.approvers().eq([fay.id(), cfo.id()]));

    let details = &office.events("APPROVAL_COUNTED")[0]["details"];
    let who = ["approver", "person", "gateway", "origin"].map(|member| &details[member]);
    assert_eq!(json!(who), json!([fay.id(), "user:corp/fay", id("gateway"), sam.id()]));
}

#[tokio::test]
async fn a_person_counts_once_by_sign_in_and_svids_in_either_order() {
    let office = office(&[("reviewer-1", "fay"), ("reviewer-2", "fay"), ("reviewer-3", "fred")]).await;
    let terms = json!({"approvers": [FINANCE, REVIEWERS], "quorum": 2});
    let svid = |name| office.world.member(name).outbound();

    let (_, request) = office.request_with(terms.clone()).await;
    approve(office.desk("reviewer-1"), &request).await;
    for again in [office.signed_in(&person("fay")), svid("reviewer-2")] {
        assert_eq!(hindrance(again, &request).await.0, "already_approved");
    }
    assert!(approve(office.desk_of(&person("fred")), &request).await.is_approved());

    let (_, request) = office.request_with(terms).await;
    approve(office.desk_of(&person("fay")), &request).await;
    assert_eq!(hindrance(svid("reviewer-1"), &request).await.0, "already_approved");
    assert!(approve(office.desk("reviewer-3"), &request).await.is_approved());
}

#[tokio::test]
async fn an_unlinked_svid_and_a_sign_in_never_count_together() {
    let office = office(&[]).await;
    let terms = json!({"approvers": [FINANCE, REVIEWERS], "quorum": 2});
    let (svid, fay) = (office.world.member("reviewer-1").outbound(), office.signed_in(&person("fay")));
    for (first, second) in [(&svid, &fay), (&fay, &svid)] {
        let (waiting, request) = office.request_with(terms.clone()).await;
        approve(first.approvals("worker").unwrap(), &request).await;
        let (reason, advice) = hindrance(second.clone(), &request).await;
        assert_eq!(reason, "unlinked_svid");
        assert!(advice.contains("people.svids") && advice.contains(id("reviewer-1").as_str()), "{advice}");
        second.approvals("worker").unwrap().decide(ApprovalDecision::reject(&request)).await.unwrap();
        assert_eq!(office.output(&waiting).await["decision"], "rejected");
    }
}

#[tokio::test]
async fn a_requester_cannot_approve_by_their_other_identity() {
    let terms = json!({"approvers": [FINANCE, REVIEWERS]});
    let office = office(&[("reviewer-1", "17"), ("reviewer-and-caller", "18"), ("reviewer-2", "18")]).await;
    let asker = person("17").with_email(Some("Reviewer-Sam@example.org".into()));
    let (_, request) = office.request_by(&asker, terms.clone()).await;
    for own in ["reviewer-1", "reviewer-sam"] {
        assert!(is_shut_out(office.desk(own), &request).await, "{own}");
    }
    assert!(approve(office.desk("reviewer-2"), &request).await.is_approved());

    let (_, request) = office.request_with(terms).await;
    let by_email = person("19").with_email(Some("reviewer-and-caller@example.org".into()));
    for own in [person("18"), person("REVIEWER-and-caller"), by_email] {
        assert!(is_shut_out(office.desk_of(&own), &request).await, "{own}");
    }
    assert!(is_shut_out(office.desk("reviewer-2"), &request).await);
    assert!(approve(office.desk_of(&asker), &request).await.is_approved());
}

#[tokio::test]
async fn a_link_gives_an_svid_none_of_its_holders_rights() {
    let office = office(&[("reviewer-1", "fay")]).await;
    let (_, request) = office.request_with(json!({"approvers": [FINANCE, "user:corp/fay"]})).await;
    assert!(is_shut_out(office.desk("reviewer-1"), &request).await);
}

#[tokio::test]
async fn a_request_that_needs_a_recent_sign_in_is_listed_and_sends_others_to_sign_in() {
    let office = office(&[("reviewer-1", "fay")]).await;
    let terms = json!({"approvers": [FINANCE, REVIEWERS], "signed_in_ms": 600_000});
    let (_, request) = office.request_with(terms).await;
    let now = Timestamp::now().unix_millis() / 1000;
    let stale = [None, Some(now - 700), Some(now + 3600), Some(i64::MIN)];
    let stale = stale.map(|time| office.signed_in(&person("fay").with_auth_time(time)));
    for approver in stale.into_iter().chain([office.world.member("reviewer-1").outbound()]) {
        let (reason, advice) = hindrance(approver, &request).await;
        assert!(reason == "stale_sign_in" && advice.contains("sign in"), "{reason}: {advice}");
    }
    let fresh = person("fay").with_auth_time(Some(now - 5));
    assert!(approve(office.desk_of(&fresh), &request).await.is_approved());
}
