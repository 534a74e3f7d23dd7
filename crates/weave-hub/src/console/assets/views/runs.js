// The latest runs.

import { h } from "../dom.js";
import { counted, duration, hrefOf, spanOf } from "../format.js";
import { ask } from "../live.js";
import { agentFilter, badge, empty, ends, form, heading, loaded, pager, table, when } from "../parts.js";

/**
 * @import {Query} from "../parts.js"
 * @import {RunSummary} from "../wire.js"
 */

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
            ({ runs, nextPageToken }) => [
                h(
                    "div.panel",
                    null,
                    runs.length
                        ? table(columns, runs.map(row))
                        : empty("runs", "No runs yet", "Call an agent, and its run appears here."),
                ),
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

/** @param {RunSummary} run */
export function runTime({ root }) {
    const { start, end } = spanOf(root);
    return duration(end - start);
}

/** @param {RunSummary} run */
function row(run) {
    const size = [
        counted(run.calls, "call"),
        run.denials > 0 && h("span.alarm", null, ` · ${run.denials} denied`),
    ];
    return {
        key: run.traceId,
        cells: [runLink(run), ends(run.root), badge(run.state), size, runTime(run), when(run.root.startedAt)],
    };
}
