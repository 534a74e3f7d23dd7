// What policy decided, and why.

import { h } from "../dom.js";
import { hrefOf } from "../format.js";
import { ask } from "../live.js";
import {
    agentFilter,
    badge,
    choices,
    empty,
    ends,
    endsFilter,
    heading,
    loaded,
    pager,
    partial,
    person,
    table,
    when,
} from "../parts.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Decision} from "../wire.js"
 */

const OUTCOMES = { "": "All", denied: "Denied", failed: "Failed", allowed: "Allowed" };
/** Other operations, such as an operator's, have a trace that may hold no call. */
const IN_A_RUN = /^(Send|Call)/;

/** @param {Query} query */
export function decisionsView(query) {
    const { agent, caller, callee, outcome, page } = query;
    const none = empty("decisions", "No such decisions", "They appear here as agents report them.");
    return [
        heading(
            "Decisions",
            "What each end's policy said. An ID is the key in that agent's audit log.",
            agentFilter("decisions", query),
            endsFilter("decisions", query),
            choices("decisions", query, "outcome", OUTCOMES),
        ),
        loaded(
            ask("decisions", { agent, caller, callee, outcome, pageToken: page }, "activity"),
            ({ decisions, nextPageToken, truncated }) => [
                h("div.panel", null, decisions.length ? decisionTable(decisions, true) : none),
                partial(truncated),
                pager("decisions", query, nextPageToken),
            ],
        ),
    ];
}

/**
 * @param {Decision[]} decisions
 * @param {boolean} linksRuns
 */
export function decisionTable(decisions, linksRuns) {
    const rows = decisions.map((each) => ({
        key: each.decisionId,
        cells: [
            [
                badge(each.outcome),
                h("small", null, each.direction === "inbound" ? "by the callee" : "by the caller"),
            ],
            [ends(each), each.user && h("small", null, "for ", person(each.user))],
            [
                h("span.badges", null, h("code", null, each.action), each.answer && badge(each.answer)),
                each.operation !== each.action && h("small", null, each.operation),
            ],
            [h("p.reason", null, each.reason || "–"), h("small.id", null, each.decisionId)],
            [
                when(each.time),
                linksRuns &&
                    each.traceId &&
                    (each.answer || IN_A_RUN.test(each.operation)) &&
                    h("small", null, h("a", { href: hrefOf("run", { id: each.traceId }) }, "Open run")),
            ],
        ],
    }));
    return table(["Outcome", "Call", "Action", "Reason and ID", "When"], rows);
}
