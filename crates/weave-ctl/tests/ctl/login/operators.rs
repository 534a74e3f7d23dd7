use super::{Company, GATEWAY, ODD_NAME};
use crate::fixture::run;

#[tokio::test]
async fn an_operator_names_a_person_and_reads_their_name() {
    let company = Company::start().await;
    for person in [ODD_NAME, "support", "finance-1"] {
        assert!(!company.sign_in(person).await.stdout.contains('\u{1b}'));
    }
    let mut tasks = Vec::new();
    for person in [ODD_NAME, "support"] {
        let task =
            company.run(person, &["call", "worker", "refund", "--data", "1", "--json"]).await.exits(5).json();
        tasks.push(task["id"].as_str().unwrap().to_owned());
    }
    let open = company.run("finance-1", &["approvals", "list", "worker", "--json"]).await.exits(0).json();
    for request in open.as_array().unwrap() {
        let approve = ["approvals", "approve", "worker", request["id"].as_str().unwrap()];
        company.run("finance-1", &approve).await.exits(0);
    }
    company.run(ODD_NAME, &["task", "watch", "worker", &tasks[0]]).await.exits(0);

    let config = company.operator();
    let operate = async |arguments: &[&str]| {
        run(company.command("operator", arguments).env("WEAVE_CONFIG", &config)).await
    };
    let (named, shown) = (format!("user:corp/{ODD_NAME}"), r"user:corp/auth|a b/\u{1b}[2J");
    for (arguments, expected) in [
        (&["operator", "list", "worker", "--owner", &named][..], format!("{GATEWAY} for {shown}")),
        (&["operator", "inspect", "worker", &tasks[0]], format!("person       {shown}")),
        (&["audit", "search", "worker.jsonl", "--origin", &named], format!("person     {shown}")),
        (
            &["audit", "search", "worker.jsonl", "--caller", "user:corp/finance-1", "--origin", &named],
            format!("for        {shown}"),
        ),
    ] {
        let found = operate(arguments).await.exits(0).stdout;
        assert!(found.contains(&expected) && found.contains(&tasks[0]), "{found}");
        assert!(
            !found.contains(&tasks[1]) && !found.contains('\u{1b}') && !found.contains("people.invalid"),
            "{found}"
        );
    }

    let erased =
        operate(&["operator", "erase", "worker", "--origin", &named, "--json"]).await.exits(0).json();
    assert_eq!(erased["tasks"], 1);
    let left = operate(&["operator", "list", "worker"]).await.exits(0).stdout;
    assert!(!left.contains(&tasks[0]) && left.contains(&tasks[1]), "{left}");
    let erase = ["--config", "worker.json", "audit", "erase", "--origin", "user:corp/support", "--json"];
    let search = ["audit", "search", "worker.jsonl", "--origin", "user:corp/support"];
    assert!(operate(&search).await.exits(0).stdout.contains(r#"action     "refund""#));
    company.run("operator", &erase).await.exits(0);
    assert!(!operate(&search).await.exits(0).stdout.contains(r#"action     "refund""#));

    for wrong in ["user:corp", "user:corp/", "group:corp/finance", "support"] {
        operate(&["operator", "list", "worker", "--owner", wrong]).await.exits(2).says("user:ISSUER/SUBJECT");
    }
}
