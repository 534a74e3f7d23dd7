// One run as a tree, with timings, decisions and logs.

import { h } from "../dom.js";
import { counted, duration, hrefOf, nameOf, spanOf, timeOfDay } from "../format.js";
import { ask } from "../live.js";
import {
    badge,
    ends,
    facts,
    heading,
    loaded,
    notice,
    panel,
    person,
    table,
    toneOf,
    when,
    who,
} from "../parts.js";
import { decisionTable } from "./decisions.js";
import { outcome, runOutcome, took } from "./runs.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Answers, Decision, RunNode} from "../wire.js"
 */

const MAX_INDENT = 12;

/** @param {Query} query */
export function runView({ id = "" }) {
    const asked = ask("run", { traceId: id }, "activity");
    const run = asked.value?.summary;
    const isWaiting = run?.state === "awaiting_approval";
    return [
        heading(
            run?.root.capability ? `Run of ${run.root.capability}` : "Run",
            [
                run && ends(run.root),
                run?.user && [" for ", person(run.user)],
                run && [" · began ", when(run.root.startedAt), " · "],
                h("code", null, id),
            ],
            run && runOutcome(run),
            isWaiting && h("a.button", { href: hrefOf("approvals") }, "Open approvals"),
        ),
        loaded(asked, content),
    ];
}

/** @param {Answers["run"]} tree */
function content({ summary, nodes, decisions, truncated }) {
    const spans = nodes.map(({ call }) => spanOf(call));
    const start = Math.min(...spans.map((span) => span.start));
    const length = Math.max(1, ...spans.map((span) => span.end - start));
    const size = `${counted(summary.calls, "call")} · ${counted(summary.agents.length, "agent")} · ${duration(length)}`;
    const logs = nodes.flatMap(({ reporter, logs }) => logs.map((line) => ({ ...line, reporter })));
    logs.sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
    return [
        truncated &&
            notice("warn", "This run is larger than one answer can take, so parts of it are left out."),
        panel(
            "Calls",
            h("small", null, size),
            h(
                "ol.tree",
                null,
                nodes.map((node) => branch(node, start, length)),
            ),
        ),
        approvals(nodes),
        panel(
            "Logs",
            h("small", null, counted(logs.length, "line")),
            logs.length ? logLines(logs) : h("p.footnote", null, "No task of this run reported a log line."),
        ),
        decisions.length > 0 && panel("Other decisions", null, decisionTable(decisions, false)),
    ];
}

/**
 * Each task that has asked for approval, how that stands, and who has answered.
 * @param {RunNode[]} nodes
 */
function approvals(nodes) {
    const rows = nodes.flatMap(({ reporter, call, decisions }) => {
        const answers = decisions.filter((each) => each.answer);
        const isOpen = call.direction === "inbound" && call.state === "awaiting_approval";
        const states = [...(call.approvals ?? []), ...(isOpen ? [call.state] : [])];
        if (states.length + answers.length === 0) return [];
        const cells = [
            [who(reporter), " ", h("code", null, call.capability)],
            h("span.badges", null, states.map(badge)),
            answers.length ? h("ul.answers", null, answers.map(answer)) : "None on record",
        ];
        return [{ key: `${reporter} ${call.spanId}`, cells }];
    });
    return rows.length > 0 && panel("Approvals", null, table(["Asked by", "Outcome", "Answers"], rows));
}

/** @param {Decision} decision */
function answer({ decisionId, answer, user, caller, time }) {
    const by = user ? [person(user), h("small", null, "through ", who(caller))] : who(caller);
    return h("li.badges", { key: decisionId }, answer && badge(answer), by, when(time));
}

/**
 * @param {RunNode} node
 * @param {number} runStart
 * @param {number} runLength
 */
function branch({ depth, reporter, call, decisions, logs }, runStart, runLength) {
    const { start, end } = spanOf(call);
    const isTask = call.direction === "inbound";
    const refusal = decisions.findLast((each) => each.outcome !== "allowed");
    const vars = { from: (start - runStart) / runLength, length: (end - start) / runLength };
    const summary = h(
        "summary",
        null,
        h(
            "span.what",
            { vars: { depth: Math.min(depth, MAX_INDENT) } },
            h("span.unseen", null, `Level ${depth + 1}: `),
            isTask ? [h("strong", null, nameOf(call.callee)), " runs "] : `calls ${nameOf(call.callee)} `,
            h("code", null, call.capability || "(default)"),
            refusal && h("small.alarm", null, refusal.reason || "refused with no reason given"),
        ),
        outcome(call),
        h("span.track", null, h("span.bar", { class: `${toneOf(call.state)} ${call.direction}`, vars })),
        h("span.took", null, took(call)),
    );
    const id = call.taskId;
    const details = facts([
        ["Call", ends(call)],
        ["For", call.user && person(call.user)],
        ["Reported by", who(reporter)],
        ["Task", id && h("a.run", { href: hrefOf("task", { agent: call.callee, id }) }, id)],
        [
            "Time",
            `${timeOfDay(call.startedAt)} to ${call.endedAt ? timeOfDay(call.endedAt) : "now"}, by its clock`,
        ],
    ]);
    const inside = h(
        "div.inside",
        null,
        details,
        decisions.length > 0 && decisionTable(decisions, false),
        logs.length > 0 && logLines(logs.map((line) => ({ ...line, reporter }))),
    );
    return h("li", { key: `${reporter} ${call.spanId}` }, h("details", null, summary, inside));
}

/** @param {(RunNode["logs"][number] & {reporter: string})[]} logs */
function logLines(logs) {
    const lines = logs.map(({ time, level, message, reporter }) =>
        h(
            "li",
            { "data-level": level },
            h("time", { datetime: time }, timeOfDay(time)),
            h("span.level", null, level),
            h("span.source", { title: reporter }, nameOf(reporter)),
            h("span.message", null, message),
        ),
    );
    return h("ol.logs", null, lines);
}
