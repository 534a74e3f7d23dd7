//! The pages that a person sees.

use http::StatusCode;

use super::{
    message::{Answer, Parameters, answer},
    state::DevPerson,
};

const STYLE: &str = "body{font:1rem/1.5 system-ui,sans-serif;max-width:30rem;margin:3rem auto;padding:0 1rem;\
    overflow-wrap:anywhere}li{margin:.75rem 0}small{color:#666}";

/// Asks for the password. Each person has a button, which repeats the request with their name as its `login_hint`.
pub(super) fn picker(people: &[DevPerson], request: &Parameters) -> Answer {
    let repeated = request.iter().filter(|(name, _)| !matches!(*name, "login_hint" | "password"));
    let hidden =
        |(name, value)| format!(r#"<input type="hidden" name="{}" value="{}">"#, escape(name), escape(value));
    let entry = |person: &DevPerson| {
        let (name, groups) = (escape(&person.name), escape(&person.groups.join(", ")));
        format!(
            r#"<li><button name="login_hint" value="{name}">{name}</button> <small>{groups}</small></li>"#
        )
    };
    let (hidden, entries) =
        (String::from_iter(repeated.map(hidden)), String::from_iter(people.iter().map(entry)));
    // Enter presses a form's first button, which would pick a person unseen.
    let form = format!(
        r#"<form method="post">{hidden}<button disabled hidden></button>
<label>The password that <code>weave dev</code> printed <input type="password" name="password" required autofocus></label>
<ul>{entries}</ul><button name="cancel" value="true" formnovalidate>Cancel</button></form>"#
    );
    match request.get("login_hint").and(request.get("password")) {
        Some(_) => page(StatusCode::FORBIDDEN, "The password or the name is wrong", &form),
        None => page(StatusCode::OK, "Who are you?", &form),
    }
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
<p><small>This issuer is for development. Whoever has its password can be anybody.</small></p></html>
"#
    );
    answer(status, "text/html; charset=utf-8", page)
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
