// The pieces that several views share.

import { h } from "./dom.js";
import { fromNow, hrefOf, nameOf } from "./format.js";
import { link } from "./live.js";

/**
 * @import {Child} from "./dom.js"
 * @import {Asked} from "./live.js"
 * @import {Person} from "./wire.js"
 * @typedef {Record<string, string | undefined>} Query
 */

const ICONS = {
    overview: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12h4m4-6h-4v12h4",
    agents: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
    runs: "M4 6h10M8 12h12M12 18h6",
    decisions: "M12 3l8 3v6c0 4.5-3.2 7.7-8 9-4.8-1.3-8-4.5-8-9V6zM9 12l2 2 4-4",
    approvals: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
    arrow: "M5 12h14m-5-5l5 5-5 5",
    warning: "M12 4l9 16H3zM12 10v4m0 3v.01",
    theme: "M12 3a9 9 0 109 9 7 7 0 01-9-9z",
};

/** @type {Record<string, [tone: string, words: string]>} */
const STATES = {
    healthy: ["good", "Healthy"],
    degraded: ["warn", "Degraded"],
    down: ["bad", "Down"],
    suspended: ["bad", "Suspended"],
    running: ["info", "Running"],
    awaiting_approval: ["warn", "Awaits approval"],
    waiting: ["warn", "Waiting"],
    completed: ["good", "Completed"],
    failed: ["bad", "Failed"],
    canceled: ["plain", "Canceled"],
    denied: ["bad", "Denied"],
    allowed: ["good", "Allowed"],
    approved: ["good", "Approved"],
    rejected: ["bad", "Rejected"],
    changes_requested: ["info", "Changes requested"],
    expired: ["plain", "Expired"],
    gone: ["plain", "No longer open to you"],
    submitted: ["info", "Submitted"],
    working: ["info", "Working"],
    input_required: ["warn", "Input required"],
    auth_required: ["warn", "Auth required"],
    held: ["bad", "Held"],
    stuck: ["bad", "Stuck"],
    started: ["info", "Started"],
    retrying: ["warn", "Retrying"],
    done: ["good", "Done"],
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
    return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
}

/** @param {string} state */
export function toneOf(state) {
    return STATES[state]?.[0] ?? "plain";
}

/** @param {string} state */
export function wordsOf(state) {
    return STATES[state]?.[1] ?? state;
}

/** @param {string} state */
export function badge(state) {
    return h("span.badge", { class: toneOf(state) }, wordsOf(state));
}

/** @param {string} id */
export function who(id) {
    return h("a.who", { href: hrefOf("agent", { id }), title: id }, nameOf(id));
}

/**
 * A signed-in person, which leads to their runs. Two may share a name, so the title says who it is.
 * @param {Person} user
 */
export function person({ issuer, subject, name, email }) {
    const id = `user:${issuer}/${subject}`;
    const title = email ? `${email}, ${id}` : id;
    return h("a.who.person", { href: hrefOf("runs", { search: id }), title }, name || email || id);
}

/** @param {string[]} ids */
export function everyone(ids) {
    return ids.length > 0 && ids.map((id, index) => h("span", null, index > 0 && ", ", who(id)));
}

/** @param {{caller: string, callee: string}} call */
export function ends({ caller, callee }) {
    return h("span.ends", null, who(caller), icon("arrow"), h("span.unseen", null, " to "), who(callee));
}

/** @param {string} time */
export function when(time) {
    return h("time", { datetime: time, title: time }, fromNow(time));
}

/**
 * @param {string} title
 * @param {Child} about
 * @param {...Child} tools
 */
export function heading(title, about, ...tools) {
    const words = h("div", null, h("h1", { tabindex: -1 }, title), h("p", null, about));
    return h("header.heading", null, words, h("div.tools", null, ...tools));
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {...Child} content
 */
export function panel(title, aside, ...content) {
    const head = h("header", null, h("h2", null, title), aside);
    return h("section.panel", { key: title, "aria-label": title }, head, ...content);
}

/**
 * @param {keyof typeof ICONS} picture
 * @param {string} title
 * @param {Child} advice
 */
export function empty(picture, title, advice) {
    return h("div.empty", null, icon(picture), h("strong", null, title), h("p", null, advice));
}

/**
 * @param {string} tone
 * @param {...Child} words
 */
export function notice(tone, ...words) {
    const role = tone === "bad" ? "alert" : "status";
    return h("div.notice", { class: tone, role }, icon("warning"), h("p", null, ...words));
}

/**
 * Draws an answer, or says why there is none.
 * @template T
 * @param {Asked<T>} asked
 * @param {(value: T) => Child} view
 */
export function loaded({ value, error, readAt }, view) {
    if (value === undefined) {
        if (error) return empty("warning", "This cannot be shown", error.message);
        return h("div.loading", { role: "status" }, "Loading…");
    }
    // While the link is down, the banner gives the reason for all.
    const stale = link.error
        ? readAt && h("p.footnote", null, "Last read ", when(readAt), ".")
        : error && notice("warn", `This may be out of date: ${error.message}`);
    return h("div.loaded", null, stale, view(value));
}

/**
 * @param {string[]} columns
 * @param {{key: string, cells: Child[]}[]} rows
 */
export function table(columns, rows) {
    const head = columns.map((column) => h("th", { scope: "col" }, column));
    const body = rows.map(({ key, cells }) => h("tr", { key }, ...cells.map((cell) => h("td", null, cell))));
    const parts = [h("thead", null, h("tr", null, head)), h("tbody", null, body)];
    return h("div.scroll", null, h("table", null, parts));
}

/** @param {[string, Child][]} pairs A pair with no value is left out. */
export function facts(pairs) {
    const given = pairs.filter(([, value]) => value);
    const rows = given.map(([term, value]) =>
        h("div", { key: term }, h("dt", null, term), h("dd", null, value)),
    );
    return h("dl.facts", null, rows);
}

/**
 * Links that each set one member of the view's query.
 * @param {string} view
 * @param {Query} query
 * @param {string} name
 * @param {Record<string, string>} labels By value; the empty one is for no filter.
 */
export function choices(view, query, name, labels) {
    const links = Object.entries(labels).map(([value, label]) => {
        const href = hrefOf(view, { ...query, [name]: value, page: undefined });
        return h("a", { href, "aria-current": (query[name] ?? "") === value && "true" }, label);
    });
    return h("div.choices", { role: "group", "aria-label": `Filter by ${name}` }, links);
}

/**
 * Shows that the view is of one agent, and leads back to all.
 * @param {string} view
 * @param {Query} query
 */
export function agentFilter(view, query) {
    if (!query.agent) return null;
    const href = hrefOf(view, { ...query, agent: undefined, page: undefined });
    return h("a.button", { href, title: "Show all agents" }, `Only ${nameOf(query.agent)} ×`);
}

/**
 * Shows that the view is of the calls from one agent to another, and leads back to all.
 * @param {string} view
 * @param {Query} query
 */
export function endsFilter(view, query) {
    const { caller, callee } = query;
    if (!caller && !callee) return null;
    const href = hrefOf(view, { ...query, caller: undefined, callee: undefined, page: undefined });
    const [from, to] = [caller, callee].map((id) => (id ? nameOf(id) : "anyone"));
    return h("a.button", { href, title: "Show all calls" }, `Only ${from} to ${to} ×`);
}

/**
 * @param {string} view
 * @param {Query} query
 * @param {string} next The next page's token.
 */
export function pager(view, query, next) {
    if (!query.page && !next) return null;
    return h(
        "nav.pager",
        { "aria-label": "Pages" },
        query.page &&
            h("a.button", { key: "first", href: hrefOf(view, { ...query, page: "" }) }, "First page"),
        next && h("a.button", { key: "next", href: hrefOf(view, { ...query, page: next }) }, "Next page"),
    );
}

/** @param {boolean} truncated */
export function partial(truncated) {
    const words = "The hub holds more than it reads for one list. An agent's page leads to its own list.";
    return truncated && h("p.footnote", null, words);
}

/**
 * A form that stays on the page.
 * @param {string} classes
 * @param {(fields: Record<string, string>, form: HTMLFormElement) => void} onSubmit
 * @param {...Child} content
 */
export function form(classes, onSubmit, ...content) {
    const submit = (/** @type {Event} */ event) => {
        event.preventDefault();
        if (!(event instanceof SubmitEvent && event.target instanceof HTMLFormElement)) return;
        const fields = [...new FormData(event.target, event.submitter)].map(([name, value]) => [
            name,
            `${value}`,
        ]);
        onSubmit(Object.fromEntries(fields), event.target);
    };
    return h("form", { key: classes, class: classes, autocomplete: "off", on: { submit } }, ...content);
}
