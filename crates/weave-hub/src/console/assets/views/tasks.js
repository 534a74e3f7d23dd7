// One agent's tasks, whoever owns them.

import { h } from "../dom.js";
import { hrefOf, nameOf } from "../format.js";
import { badge, choices, empty, heading, loaded, notice, pager, person, table, when, who } from "../parts.js";
import { readOnce } from "../reading.js";

/**
 * @import {Child} from "../dom.js"
 * @import {Query} from "../parts.js"
 * @import {Reading} from "../reading.js"
 * @import {Task} from "../wire.js"
 */

/** @type {Record<string, [label: string, filter: object, none: string]>} */
const FILTERS = {
    "": ["Open", { open: true }, "No task is open"],
    held: ["Held", { problem: "held" }, "No task is held"],
    stuck: ["Stuck", { problem: "stuck" }, "No task is stuck"],
    failed: ["Failed", { state: "TASK_STATE_FAILED" }, "No task has failed"],
    all: ["All", {}, "No tasks"],
};
const LABELS = Object.fromEntries(Object.entries(FILTERS).map(([name, [label]]) => [name, label]));
const COLUMNS = ["Task", "State", "Waits for", "Owner", "Began"];

/** @param {Query} query */
export function tasksView(query) {
    const { agent = "", state = "", page } = query;
    const [, filter, none] = FILTERS[Object.hasOwn(FILTERS, state) ? state : ""];
    const reading = readOnce("tasks", { agent, filter: { ...filter, pageToken: page } });
    const nothing = (/** @type {string} */ next) =>
        next || page
            ? empty("runs", "None on this page", next && "Older tasks are yet to be searched.")
            : empty("runs", none, "Tasks that have ended are listed for as long as the agent keeps them.");
    return [
        heading(
            `Tasks of ${nameOf(agent)}`,
            ["Read from ", who(agent), ", which audits each request."],
            refresher(reading),
            choices("tasks", query, "state", LABELS),
        ),
        permitted(reading, ({ tasks, nextPageToken }) => {
            const rows = tasks.map((task) => row(agent, task));
            return [
                h("div.panel", null, rows.length ? table(COLUMNS, rows) : nothing(nextPageToken)),
                pager("tasks", query, nextPageToken),
            ];
        }),
    ];
}

/** @param {Reading<unknown>} reading */
export function refresher({ readAt, isLoading, refresh }) {
    const on = { click: () => isLoading || refresh() };
    return [
        h("small", null, readAt && ["Read ", when(readAt)]),
        h("button", { key: "refresh", type: "button", "aria-disabled": isLoading && "true", on }, "Refresh"),
    ];
}

/**
 * Draws an answer, or a refusal with what to do about it.
 * @template T
 * @param {Reading<T>} reading
 * @param {(value: T) => Child} view
 */
export function permitted(reading, view) {
    const { value, error } = reading;
    // The banner about the hub does not explain why an agent cannot be read.
    const stale = error && notice("warn", `This may be out of date: ${error.message}`);
    if (value !== undefined) return h("div.loaded", null, stale, view(value));
    if (error?.status !== 403) return loaded(reading, view);
    const advice = [needs("tasks.operators"), h("small", null, error.message)];
    return h(
        "div.panel",
        { role: "alert" },
        empty("decisions", "You may not see this agent's tasks", advice),
    );
}

/** @param {string} list The setting that must name the operator. */
export function needs(list) {
    return h(
        "span",
        null,
        "The agent's config must list your ID under ",
        h("code", null, list),
        ", and both its policy and yours must allow the request.",
    );
}

/** @param {Task} task */
export function taskBadges({ state, problem }) {
    const name = state.replace("TASK_STATE_", "").toLowerCase();
    return h("span.badges", null, badge(name), problem && badge(problem.kind));
}

/**
 * @param {string} agent
 * @param {Task} task
 */
function row(agent, task) {
    const { id, capability, waitsFor, problem, owner, user, startedAt } = task;
    return {
        key: id,
        cells: [
            [
                h("a.run", { href: hrefOf("task", { agent, id }) }, capability || "(default)"),
                h("small.id", null, id),
            ],
            taskBadges(task),
            [waitsFor, problem && h("small.alarm", null, problem.reason)],
            [who(owner), user && h("small", null, "for ", person(user))],
            startedAt && when(startedAt),
        ],
    };
}
