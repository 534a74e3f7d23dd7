// One task: where it stands, what it waits for, and its steps.

import { h } from "../dom.js";
import { exactJson } from "../exact.js";
import { counted, hrefOf, nameOf } from "../format.js";
import { badge, everyone, facts, heading, notice, panel, person, table, when, who } from "../parts.js";
import { readOnce } from "../reading.js";
import { actions } from "./task-actions.js";
import { permitted, refresher, taskBadges } from "./tasks.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Payload, TaskDetails} from "../wire.js"
 */

const PROBLEMS = {
    held: ["Held", " It goes on when code that fits it is deployed."],
    stuck: ["Stuck", ""],
};

/**
 * The page is drawn every second, and a payload may be long.
 * @type {WeakMap<Payload, ReturnType<typeof h>>}
 */
const drawnPayloads = new WeakMap();

/** @param {Query} query */
export function taskView({ agent = "", id = "" }) {
    const reading = readOnce("task", { agent, id });
    const { buttons, message } = actions(reading, { agent, id });
    const all = h("a", { href: hrefOf("tasks", { agent }) }, `Tasks of ${nameOf(agent)}`);
    return [
        heading(
            `Task ${reading.value?.capability ?? ""}`,
            [all, " · ", h("code", null, id)],
            refresher(reading),
            buttons,
        ),
        message,
        permitted(reading, (task) => [
            problem(task),
            h(
                "div.split",
                null,
                h("div.stack", null, payloads(task), approvals(agent, task), calls(task), steps(task)),
                summary(task),
            ),
        ]),
    ];
}

/** @param {TaskDetails} task */
function problem({ problem }) {
    if (!problem) return null;
    const [kind, advice] = PROBLEMS[problem.kind];
    const since = h("small", null, "This began ", when(problem.since), ".", advice);
    return notice("bad", h("strong", null, `${kind}:`), ` ${problem.reason}`, since);
}

/** @param {TaskDetails} task */
function summary(task) {
    const all = facts([
        ["Owner", who(task.owner)],
        ["For", task.user && person(task.user)],
        ["On behalf of", everyone(task.chain)],
        ["Began", task.startedAt && when(task.startedAt)],
        ["Last status", when(task.statusSince)],
        ["Waits for", task.waitsFor],
        ["Wakes", task.wakesAt && when(task.wakesAt)],
        ["Version", task.version],
        ["Patches", task.patches.join(", ")],
        ["Reruns", task.reruns],
        ["Context", h("code", null, task.contextId)],
        ["Run", task.traceId && h("a", { href: hrefOf("run", { id: task.traceId }) }, "Open run")],
    ]);
    return panel("State", taskBadges(task), h("div.padded", null, all));
}

/**
 * @param {string} agent
 * @param {TaskDetails} task
 */
function approvals(agent, task) {
    const rows = task.approvals.map(({ id, approvers, expiresAt, action }) => ({
        key: id,
        cells: [[h("code.long", null, id), payload(action)], approvers.join(" or "), when(expiresAt)],
    }));
    const answer = h("a", { href: hrefOf("approvals", { agent }) }, "Open approvals");
    return rows.length > 0 && panel("Approvals", answer, table(["Request", "Approvers", "Expires"], rows));
}

/** @param {TaskDetails} task */
function calls(task) {
    const rows = task.calls.map(({ agent, capability, taskId: id }) => ({
        key: `${agent} ${id}`,
        cells: [
            who(agent),
            h("code", null, capability || "(default)"),
            id ? h("a.run", { href: hrefOf("task", { agent, id }) }, id) : "No answer yet",
        ],
    }));
    return rows.length > 0 && panel("Open calls", null, table(["Agent", "Capability", "Task"], rows));
}

/** @param {TaskDetails} task */
function steps({ steps, earlierSteps, durable }) {
    const rows = steps.map(({ name, state, failedAttempts, nextAttempt, result }) => ({
        key: name,
        cells: [
            [h("code.long", null, name), payload(result)],
            badge(state),
            [failedAttempts || "", nextAttempt && h("small", null, "next ", when(nextAttempt))],
        ],
    }));
    const none = durable ? "It has taken no step." : "It is not durable, so its steps are not recorded.";
    return panel(
        "Steps",
        earlierSteps > 0 && h("small", null, `after ${counted(earlierSteps, "earlier step")}`),
        rows.length ? table(["Step", "State", "Retries"], rows) : h("p.footnote", null, none),
    );
}

/** @param {TaskDetails} task */
function payloads({ payloads }) {
    if (!payloads) return null;
    const all = facts([
        ["Input", payload(payloads.input)],
        ["Status", payload(payloads.status)],
        ["Output", payload(payloads.output)],
    ]);
    return panel("Payloads", null, h("div.padded", null, all));
}

/** @param {Payload | null} given */
function payload(given) {
    if (!given) return null;
    const content = () =>
        "value" in given
            ? exactJson(given.value, "value")
            : h("small", null, `${counted(given.tooLarge, "byte")}, too many to show`);
    const shown = drawnPayloads.get(given) ?? h("section.payload", null, content());
    drawnPayloads.set(given, shown);
    return shown;
}
