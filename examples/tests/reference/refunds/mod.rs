//! The refund system through deploys, outages, a rerun and an erasure, with kills at seeded moments.

mod system;

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;
use weave::{CallError, agent::Outbound};

use self::system::{ORDERS, Programs, Site};
use crate::{
    fleet::{eventually, id},
    postgres::Postgres,
};

const REASON: &str = "the parcel of Mrs Quillfeather";
const UNREACHABLE: i32 = 4;

struct Faults {
    programs: Programs,
    random: fastrand::Rng,
}

/// The people, who try again when a program is away.
struct Office {
    site: Site,
    customer: Outbound,
    /// The task of each order's refund at `payments`.
    refunds: Vec<String>,
}

impl Faults {
    /// Kills or stops one of the programs at some moment of `work`, or just after it.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (delay, choice) = (Duration::from_millis(self.random.u64(..300)), self.random.u8(..7));
        let Programs { payments, sidecar, desk } = &mut self.programs;
        let fault = async {
            sleep(delay).await;
            match choice {
                ..3 => payments.restart(Signal::KILL).await,
                3 => payments.restart(Signal::TERM).await,
                4 => sidecar.restart(Signal::KILL).await,
                5 => sidecar.restart(Signal::TERM).await,
                _ => desk.restart(Signal::KILL).await,
            }
        };
        tokio::join!(work, fault).0
    }
}

impl Office {
    async fn ask(&self, skill: &str, input: Value) -> Value {
        eventually(async || {
            self.customer.call("desk", skill, &input).await.inspect_err(|error| eprintln!("{error}")).ok()
        })
        .await
    }

    async fn file(&self, order: usize) -> String {
        self.ask("refund", details(order)).await["refund"].as_str().unwrap().into()
    }

    /// As the customer hears it from the desk.
    async fn reaches(&self, order: usize, state: &str) {
        eventually(async || {
            (self.ask("status", json!(self.refunds[order])).await["state"] == state).then_some(())
        })
        .await;
    }

    /// Returns once the order's request is no longer open.
    async fn decide(&self, order: usize, decision: &str) {
        let mut was_open = false;
        eventually(async || {
            let (_, requests) = self.site.as_finance(&["approvals", "list", "payments"]).await;
            let Some(request) = requests.as_array()?.iter().find(|it| it["task_id"] == *self.refunds[order])
            else {
                return was_open.then_some(());
            };
            was_open = true;
            let (status, _) =
                self.site.as_finance(&["approvals", decision, "payments", request["id"].as_str()?]).await;
            (status == 0).then_some(())
        })
        .await;
    }

    /// Gives what the command printed once it has reached the agent. A repeat may find its work done.
    async fn operate(&self, arguments: &[&str]) -> Value {
        let line = [&["operator"], arguments].concat();
        eventually(async || {
            Some(self.site.as_operator(&line).await).filter(|(status, _)| *status != UNREACHABLE)
        })
        .await
        .1
    }

    async fn listed(&self, flag: &str, order: usize) -> Value {
        let is_the_order = |task: &&Value| task["id"] == *self.refunds[order];
        eventually(async || {
            self.operate(&["list", "payments", flag]).await.as_array()?.iter().find(is_the_order).cloned()
        })
        .await
    }
}

fn details(order: usize) -> Value {
    json!({"order": order.to_string(), "cents": 4900, "reason": REASON})
}

async fn a_year_of_operation(store: &str, seed: u64) {
    let seed = std::env::var("WEAVE_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let (mut site, programs) = system::start(store).await;
    let mut faults = Faults { programs, random: fastrand::Rng::with_seed(seed) };
    let mut office = Office { customer: site.fleet.caller("customer").await, site, refunds: Vec::new() };
    for order in 0..ORDERS - 1 {
        let refund = faults.during(office.file(order)).await;
        office.refunds.push(refund);
    }

    // The order is missing from the policy's data just as its refund wakes.
    office.reaches(0, "AUTH_REQUIRED").await;
    office.site.drop_order(Some(0));
    eventually(async || office.customer.call::<_, Value>("desk", "status", &office.refunds[0]).await.err())
        .await;
    office.decide(0, "approve").await;
    assert!(
        office.listed("--stuck", 0).await["problem"]["reason"].as_str().unwrap().contains("may not go on")
    );
    faults.during(sleep(Duration::from_secs(2))).await;
    assert_eq!(office.site.paid().await, [0; 0]);
    office.site.drop_order(None);
    office.reaches(0, "COMPLETED").await;

    // A deploy that the check would have stopped, and the one that mends it.
    let payments = &faults.programs.payments;
    let ((careless_fits, misfits), patched) =
        tokio::join!(payments.check("careless"), payments.check("patched"));
    assert!(!careless_fits && office.refunds[1..].iter().all(|refund| misfits.contains(refund)), "{misfits}");
    assert_eq!(patched, (true, "payments: 10 of 10 open tasks fit this build\n".into()));
    faults.programs.payments.deploy("careless").await;
    faults.during(office.decide(1, "approve")).await;
    assert!(
        office.listed("--held", 1).await["problem"]["reason"].as_str().unwrap().contains("`step screen #1`")
    );
    let held = async || office.site.as_operator(&["health", "payments"]).await.1["held_tasks"] == 1;
    eventually(async || held().await.then_some(())).await;
    let metrics = office.site.metrics_of_payments().await;
    assert!(
        metrics.lines().any(|line| line.starts_with("weave_tasks_held") && line.ends_with(" 1")),
        "{metrics}"
    );
    assert_eq!(office.site.paid().await, [0]);
    faults.programs.payments.deploy("patched").await;
    faults.during(office.reaches(1, "COMPLETED")).await;
    let newest = faults.during(office.file(ORDERS - 1)).await;
    office.refunds.push(newest);

    // The bank is away, and makes some of the payments that it answers with an error.
    for order in [2, 3, ORDERS - 1] {
        office.site.trouble(json!({"outage": 2})).await;
        faults.during(office.decide(order, "approve")).await;
        faults.during(office.reaches(order, "COMPLETED")).await;
    }
    assert_eq!(
        office.operate(&["inspect", "payments", &office.refunds[ORDERS - 1]]).await["patches"],
        json!(["screening"])
    );

    // The first attempt pays unbeknown to us, and the second fails for good.
    office.site.trouble(json!({"outage": 1000})).await;
    office.decide(4, "approve").await;
    assert_eq!(office.listed("--stuck", 4).await["waitsFor"], "retry");
    office.site.trouble(json!({"outage": 0, "frozen": true})).await;
    faults.during(office.reaches(4, "FAILED")).await;
    office.site.trouble(json!({"frozen": false})).await;
    faults.during(office.operate(&["rerun", "payments", &office.refunds[4]])).await;
    faults.during(office.reaches(4, "COMPLETED")).await;

    for order in [5, 6] {
        faults.during(office.decide(order, "reject")).await;
        faults.during(office.operate(&["cancel", "payments", &office.refunds[order + 2]])).await;
    }
    for order in [9, 10] {
        faults.during(office.decide(order, "approve")).await;
    }
    let approved = [0, 1, 2, 3, 4, 9, 10, 11];
    for order in 0..ORDERS {
        let state = match order {
            5 | 6 => "REJECTED",
            7 | 8 => "CANCELED",
            _ => "COMPLETED",
        };
        office.reaches(order, state).await;
        assert_eq!(office.file(order).await, office.refunds[order]);
    }
    assert_eq!(office.site.paid().await, approved);
    assert_eq!(office.operate(&["list", "payments"]).await.as_array().unwrap().len(), ORDERS);

    // Who approved what, and then nothing of the customer's.
    let story = office.site.audit_of_payments(&office.refunds[4]).await;
    assert!(["user/finance", REASON, "RerunTask"].iter().all(|fact| story.contains(fact)), "{story}");
    for agent in ["payments", "desk"] {
        assert!(office.site.keeps(agent, REASON));
        let erase = ["erase", agent, "--origin", id("customer").as_str(), "--force"].map(str::to_owned);
        let report = faults.during(office.operate(&erase.each_ref().map(String::as_str))).await;
        assert_eq!(report["kept"], json!([]), "{report}");
        assert_eq!(office.operate(&["list", agent]).await, json!([]));
        assert!(!office.site.keeps(agent, REASON), "{agent}");
    }
    let story = office.site.audit_of_payments(&office.refunds[4]).await;
    assert!(story.contains("user/finance") && story.contains("ERASURE"), "{story}");
    let repeat = async || office.customer.call::<_, Value>("desk", "refund", &details(0)).await;
    eventually(async || matches!(repeat().await, Err(CallError::Failed(_))).then_some(())).await;
    assert_eq!(office.operate(&["list", "payments"]).await, json!([]));
    assert_eq!(office.site.paid().await, approved);
}

#[tokio::test]
#[ignore = "needs Python; run by cargo xtask interop"]
async fn each_approved_refund_is_paid_once_on_sqlite() {
    a_year_of_operation("sqlite", 1).await;
}

#[tokio::test]
#[ignore = "needs Python and PostgreSQL; run by cargo xtask interop"]
async fn each_approved_refund_is_paid_once_on_postgres() {
    let database = Postgres::new().await;
    a_year_of_operation(&database.url(), 2).await;
}
