//! The pages that a person sees.

use http::StatusCode;

use super::{
    message::{Answer, Parameters, answer},
    state::DevPerson,
};

const STYLE: &str = "body{font:1rem/1.5 system-ui,sans-serif;max-width:30rem;margin:3rem auto;padding:0 1rem;\
    overflow-wrap:anywhere}li{margin:.75rem 0}small{color:#666}";

/// One link for each person, which repeats the request with their name as its `login_hint`.
pub(super) fn picker(people: &[DevPerson], request: &Parameters) -> Answer {
    let entry = |person: &DevPerson| {
        let link = escape(&request.link_with("login_hint", &person.name));
        let (name, groups) = (escape(&person.name), escape(&person.groups.join(", ")));
        format!(r#"<li><a href="{link}">{name}</a> <small>{groups}</small></li>"#)
    };
    let entries: String = people.iter().map(entry).collect();
    let cancel = escape(&request.link_with("cancel", "true"));
    page(
        StatusCode::OK,
        "Who are you?",
        &format!(r#"<ul>{entries}</ul><p><a href="{cancel}">Cancel</a></p>"#),
    )
}

pub(super) fn code_form(status: StatusCode, heading: &str) -> Answer {
    let form = r#"<form><label>Code <input name="user_code" required autofocus></label> <button>Go on</button></form>"#;
    page(status, heading, form)
}

pub(super) fn notice(status: StatusCode, heading: &str) -> Answer {
    page(status, heading, "")
}

fn page(status: StatusCode, heading: &str, markup: &str) -> Answer {
    let heading = escape(heading);
    let page = format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Weave development sign-in</title><style>{STYLE}</style>
<h1>{heading}</h1>{markup}
<p><small>This issuer is for development. It lets anybody on this machine be anybody.</small></p></html>
"#
    );
    answer(status, "text/html; charset=utf-8", page)
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
