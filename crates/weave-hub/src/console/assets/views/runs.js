// The latest runs.

import { h } from "../dom.js";
import { counted, duration, hrefOf, spanOf } from "../format.js";
import { ask, link } from "../live.js";
import {
    agentFilter,
    badge,
    empty,
    ends,
    endsFilter,
    form,
    heading,
    loaded,
    pager,
    partial,
    person,
    table,
    when,
    wordsOf,
} from "../parts.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Call, CallState, Ending, RunSummary} from "../wire.js"
 */

/** On one page of the hub's. */
const MOST_AGENTS = 500;
const TRACE_ID = /^[0-9a-f]{32}$/i;
/** @type {CallState[]} */
const STATES = ["running", "awaiting_approval", "waiting", "completed", "failed", "canceled", "denied"];

/** @param {Query} query */
export function runsView(query) {
    const { page, ...filters } = query;
    const { agent, caller, callee, search, state, since, until } = filters;
    const body = { agent, caller, callee, search, state, since, until, pageToken: page };
    const columns = ["Run", "First call", "State", "Size", "Took", "Began"];
    return [
        heading(
            "Runs",
            "A run is one call, and every call that came of it.",
            agentFilter("runs", query),
            endsFilter("runs", query),
        ),
        searchForm(filters),
        loaded(ask("runs", body, "activity"), ({ runs, nextPageToken, truncated }) => [
            h("div.panel", null, runs.length ? table(columns, runs.map(row)) : none(filters, truncated)),
            partial(truncated),
            pager("runs", query, nextPageToken),
        ]),
    ];
}

/** @param {Query} filters */
function searchForm(filters) {
    /** @param {Record<string, string>} fields */
    const find = ({ search, state, since, until }) => {
        const times = { since: fromField(since), until: fromField(until) };
        location.assign(hrefOf("runs", { ...filters, search: search.trim(), state, ...times }));
    };
    const states = ["", ...STATES].map((value) =>
        h("option", { value, selected: value === (filters.state ?? "") }, wordsOf(value) || "Any state"),
    );
    const time = (/** @type {string} */ name, /** @type {string} */ label) =>
        h("label", null, label, h("input", { name, type: "datetime-local", value: toField(filters[name]) }));
    return form(
        "search finder",
        find,
        h("input", {
            name: "search",
            type: "search",
            value: filters.search ?? "",
            placeholder: "Person, agent, capability, or an ID",
            "aria-label": "Search runs by person, agent, capability, or task, trace or decision ID",
        }),
        // A new element, since one that has been chosen in no longer follows its options' attributes.
        h("select", { key: filters.state, name: "state", "aria-label": "State" }, states),
        time("since", "From"),
        time("until", "Before"),
        h("button", { type: "submit" }, "Search"),
    );
}

/**
 * The address holds UTC, so that a link means the same to everyone. A field holds local time.
 * @param {string} local
 */
function fromField(local) {
    return Number.isNaN(Date.parse(local)) ? undefined : new Date(local).toISOString();
}

/** @param {string | undefined} utc */
function toField(utc = "") {
    const time = new Date(utc);
    if (Number.isNaN(time.getTime())) return "";
    return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * @param {Query} filters
 * @param {boolean} truncated
 */
function none(filters, truncated) {
    if (!Object.values(filters).some(Boolean)) {
        return empty("runs", "No runs on record", "Call an agent, and its run appears here.");
    }
    const id = filters.search ?? "";
    return empty("runs", "No run fits", [
        "A search takes whole words and whole IDs. ",
        // One run is read by its trace ID however many agents report.
        truncated &&
            TRACE_ID.test(id) && [h("a", { href: hrefOf("run", { id }) }, "Open it as a trace"), ". "],
        h("a", { href: hrefOf("runs") }, "Show all runs"),
    ]);
}

/** @param {RunSummary} run */
export function runLink({ traceId, root }) {
    return h(
        "a.run",
        { href: hrefOf("run", { id: traceId }), title: `Open run ${traceId}` },
        root.capability || "(default)",
    );
}

/**
 * A call's state, and how its approvals ended: a task whose request was rejected may complete all the same.
 * @param {Call} call
 * @param {CallState} state
 * @param {Ending[]} approvals
 */
export function outcome(call, state = call.state, approvals = call.approvals ?? []) {
    const note = isUnheard(call) && h("small", null, "as last reported");
    return h("span.badges", null, badge(state), approvals.map(badge), note);
}

/** @param {RunSummary} run */
export function runOutcome({ root, state, approvals }) {
    return outcome(root, state, approvals);
}

/** @param {Call} call */
export function took(call) {
    const { start, end } = spanOf(call);
    return isUnheard(call) ? "–" : duration(end - start);
}

/**
 * Whether the call is open, and we would not hear of its end.
 * @param {Call} call
 */
function isUnheard({ direction, caller, callee, endedAt }) {
    if (endedAt) return false;
    const down = ask("agents", { health: ["down"], pageSize: MOST_AGENTS }, "agents").value?.agents;
    const reporter = direction === "inbound" ? callee : caller;
    return Boolean(link.error || down?.some((agent) => agent.id === reporter));
}

/** @param {RunSummary} run */
function row(run) {
    const size = [
        counted(run.calls, "call"),
        run.denials > 0 && h("span.alarm", null, ` · ${run.denials} denied`),
    ];
    return {
        key: run.traceId,
        cells: [
            runLink(run),
            [ends(run.root), run.user && h("small", null, "for ", person(run.user))],
            runOutcome(run),
            size,
            took(run.root),
            when(run.root.startedAt),
        ],
    };
}
