// The fleet at a glance.

import { h } from "../dom.js";
import { compact, counted, hrefOf } from "../format.js";
import { graph, mostTelling } from "../graph.js";
import * as inbox from "../inbox.js";
import { ask, link } from "../live.js";
import { agentFilter, empty, ends, heading, loaded, panel, person, table, when, who } from "../parts.js";
import { runLink, runOutcome, took } from "./runs.js";

/**
 * @import {Child} from "../dom.js"
 * @import {Query} from "../parts.js"
 * @import {Agent, Answers, Dropped, Edge} from "../wire.js"
 */

const COUNTED_AGENTS = 200;
const LATEST = 4;
/** A query takes only so many filters. */
const IDS_PER_QUERY = 32;

/** @param {Query} query */
export function overviewView(query) {
    const { agent } = query;
    const agents = ask("agents", { pageSize: COUNTED_AGENTS }, "agents");
    const edges = ask("edges", {}, "activity");
    const legend = h("p.legend", null, h("span", null, "calls"), h("span.denied", null, "with denials"));
    return [
        heading(
            "Overview",
            "Who exists, who calls whom, and what needs you.",
            agentFilter("overview", query),
        ),
        tiles(agents.value, edges.value, agent),
        panel(
            "Who calls whom",
            legend,
            loaded(edges, (list) => picture(list, agents.value, agent)),
        ),
        h("div.pair", null, latestDenials(agent), latestRuns(agent)),
        losses(edges.value?.dropped ?? []),
    ];
}

/**
 * @param {Answers["agents"] | undefined} page
 * @param {Answers["edges"] | undefined} list
 * @param {string | undefined} agent
 */
function tiles(page, list, agent) {
    const edges = list && edgesOf(list.edges, agent);
    const cut = list?.truncated ? "+" : "";
    const sum = (/** @type {"calls" | "failures" | "denials"} */ what) =>
        compact((edges ?? []).reduce((total, edge) => total + edge[what], 0)) + cut;
    const unwell = page?.agents.filter((agent) => agent.health !== "healthy" || agent.standing?.suspension);
    const more = page?.nextPageToken ? "+" : "";
    const health = unwell?.length
        ? `${unwell.length}${more} unwell or suspended`
        : more
          ? "of these, all healthy"
          : "all healthy";
    const denying = edges?.filter((edge) => edge.denials).length ?? 0;
    const [waiting, doubt] = [inbox.openCount(), inbox.doubt()];
    return h(
        "div.tiles",
        null,
        tile(
            "Agents",
            hrefOf("agents"),
            page && `${page.agents.length}${more}`,
            page?.agents.length || more ? health : "none registered",
        ),
        tile("Calls", hrefOf("runs", { agent }), edges && sum("calls"), `${sum("failures")} failed`),
        tile(
            "Denials",
            hrefOf("decisions", { agent, outcome: "denied" }),
            edges && sum("denials"),
            denying ? `between ${counted(denying, "pair")}` : "none on record",
            denying ? "bad" : "",
        ),
        tile(
            "Approvals",
            hrefOf("approvals"),
            doubt === "loading" ? undefined : inbox.tally() || (doubt ? "?" : "0"),
            doubt === "unreadable" ? "some cannot be read" : "waiting for you",
            waiting || doubt === "unreadable" ? "warn" : "",
        ),
    );
}

/**
 * @param {Edge[]} edges
 * @param {string | undefined} agent
 */
function edgesOf(edges, agent) {
    return edges.filter(({ caller, callee }) => !agent || caller === agent || callee === agent);
}

/**
 * @param {string} label
 * @param {string} href
 * @param {string | undefined} figure
 * @param {string} note
 */
function tile(label, href, figure, note, tone = "") {
    const content = [
        h("span", null, label),
        h("strong", null, figure ?? "–"),
        h("small", null, figure && note),
    ];
    return h("a.tile", { href, class: tone }, content);
}

/**
 * @param {Answers["edges"]} list
 * @param {Answers["agents"] | undefined} page
 * @param {string | undefined} agent
 */
function picture({ edges, truncated }, page, agent) {
    const wanted = edgesOf(edges, agent);
    if (wanted.length === 0) {
        if (truncated) return empty("warning", "None among the pairs that were read", "The hub holds more.");
        return empty("overview", "No calls yet", "Calls and denials appear here as agents report them.");
    }
    const shown = mostTelling(wanted);
    /** @type {Map<string, Agent | null>} */
    const known = new Map(page?.agents.map((each) => [each.id, each]));
    const ids = new Set(page ? shown.flatMap(({ caller, callee }) => [caller, callee]) : []);
    const missing = [...ids].filter((id) => !known.has(id)).sort();
    while (missing.length) {
        const some = missing.splice(0, IDS_PER_QUERY);
        // In a fleet of more than a page, the nodes are looked up by name.
        const found = page?.nextPageToken ? ask("agents", { agents: some }, "agents").value : page;
        if (found && !found.nextPageToken) for (const id of some) known.set(id, null);
        for (const each of found?.agents ?? []) known.set(each.id, each);
    }
    const cut = `Showing ${shown.length} of ${wanted.length}${truncated ? " or more" : ""} pairs, those with denials first.`;
    return [
        graph(shown, known, link.changes?.awaitingApproval ?? []),
        (truncated || shown.length < wanted.length) &&
            h("p.footnote", null, cut, " An agent's page leads to its own picture."),
    ];
}

/** @param {string | undefined} agent */
function latestDenials(agent) {
    const asked = ask("decisions", { agent, outcome: "denied", pageSize: LATEST }, "activity");
    const list = loaded(asked, ({ decisions }) => {
        const rows = decisions.map((each) =>
            row(
                each.decisionId,
                [ends(each), h("code", null, each.action)],
                each.reason || "No reason was given",
                when(each.time),
            ),
        );
        return rows.length
            ? h("ul.rows", null, rows)
            : empty("decisions", "No denials", "The hub holds no record of one.");
    });
    return panel(
        "Denials",
        h("a", { href: hrefOf("decisions", { agent, outcome: "denied" }) }, "All denials"),
        list,
    );
}

/** @param {string | undefined} agent */
function latestRuns(agent) {
    const list = loaded(ask("runs", { agent, pageSize: LATEST }, "activity"), ({ runs }) => {
        const rows = runs.map((run) =>
            row(
                run.traceId,
                [ends(run.root), runLink(run), run.user && h("span", null, "for ", person(run.user))],
                `${counted(run.calls, "call")} · ${took(run.root)}`,
                runOutcome(run),
            ),
        );
        return rows.length
            ? h("ul.rows", null, rows)
            : empty("runs", "No runs on record", "Each call begins one.");
    });
    return panel("Runs", h("a", { href: hrefOf("runs", { agent }) }, "All runs"), list);
}

/**
 * @param {string} key
 * @param {Child} title
 * @param {string} detail
 * @param {Child} aside
 */
function row(key, title, detail, aside) {
    return h("li", { key }, h("div", null, h("p", null, title), h("small", null, detail)), aside);
}

/** @param {Dropped[]} dropped */
function losses(dropped) {
    if (dropped.length === 0) return null;
    const rows = dropped.slice(0, COUNTED_AGENTS).map(({ agent, atAgent, evicted, refused }) => ({
        key: agent,
        cells: [who(agent), ...[atAgent, evicted, refused].map(compact)],
    }));
    const columns = ["Agent", "Its queue was full", "Displaced by newer", "Malformed"];
    const summary = h("summary", null, `Some records of ${counted(dropped.length, "agent")} are missing`);
    return h("details.panel", null, summary, table(columns, rows));
}
