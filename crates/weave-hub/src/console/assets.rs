//! The page's files, which are inside the binary.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        (concat!("/", $name), $media_type, include_str!(concat!("assets/", $name)))
    };
}

/// Each file's path, media type and content.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("assets/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("approvals.css", CSS),
    asset!("base.css", CSS),
    asset!("parts.css", CSS),
    asset!("views.css", CSS),
    asset!("api.js", SCRIPT),
    asset!("app.js", SCRIPT),
    asset!("buttons.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("drafts.js", SCRIPT),
    asset!("entrance.js", SCRIPT),
    asset!("exact.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("graph.js", SCRIPT),
    asset!("inbox.js", SCRIPT),
    asset!("layout.js", SCRIPT),
    asset!("live.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("reading.js", SCRIPT),
    asset!("tabs.js", SCRIPT),
    asset!("views/agent.js", SCRIPT),
    asset!("views/agents.js", SCRIPT),
    asset!("views/approval.js", SCRIPT),
    asset!("views/approvals.js", SCRIPT),
    asset!("views/decisions.js", SCRIPT),
    asset!("views/overview.js", SCRIPT),
    asset!("views/run.js", SCRIPT),
    asset!("views/runs.js", SCRIPT),
    asset!("views/task.js", SCRIPT),
    asset!("views/task-actions.js", SCRIPT),
    asset!("views/tasks.js", SCRIPT),
];

pub(super) fn has(path: &str) -> bool {
    ASSETS.iter().any(|(known, ..)| *known == path)
}

pub(super) fn routes() -> Router {
    ASSETS.iter().fold(Router::new(), |routes, &(path, media_type, content)| {
        routes.route(path, get(move || async move { ([(CONTENT_TYPE, media_type)], content) }))
    })
}
