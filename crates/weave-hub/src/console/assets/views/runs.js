// The latest runs.

import { h } from "../dom.js";
import { counted, duration, hrefOf, spanOf } from "../format.js";
import { ask, link } from "../live.js";
import {
    agentFilter,
    badge,
    empty,
    ends,
    form,
    heading,
    loaded,
    pager,
    partial,
    table,
    when,
} from "../parts.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Call, CallState, Ending, RunSummary} from "../wire.js"
 */

/** On one page of the hub's. */
const MOST_AGENTS = 500;

/** @param {Query} query */
export function runsView(query) {
    const find = form(
        "search",
        ({ id }) => location.assign(hrefOf("run", { id: id.trim().toLowerCase() })),
        h("input", {
            name: "id",
            type: "search",
            required: true,
            placeholder: "Trace ID",
            "aria-label": "Open a run by its trace ID",
        }),
    );
    const columns = ["Run", "First call", "State", "Size", "Took", "Began"];
    return [
        heading(
            "Runs",
            "A run is one call, and every call that came of it.",
            agentFilter("runs", query),
            find,
        ),
        loaded(
            ask("runs", { agent: query.agent, pageToken: query.page }, "activity"),
            ({ runs, nextPageToken, truncated }) => [
                h(
                    "div.panel",
                    null,
                    runs.length
                        ? table(columns, runs.map(row))
                        : empty("runs", "No runs on record", "Call an agent, and its run appears here."),
                ),
                partial(truncated),
                pager("runs", query, nextPageToken),
            ],
        ),
    ];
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
            ends(run.root),
            runOutcome(run),
            size,
            took(run.root),
            when(run.root.startedAt),
        ],
    };
}
