// What an operator can do on a task's page: show its payloads, cancel it, and run it again.

import { asApiError, post } from "../api.js";
import { h } from "../dom.js";
import { redraw } from "../live.js";
import { notice } from "../parts.js";
import { replace } from "../reading.js";
import { needs } from "./tasks.js";

/**
 * @import {Child} from "../dom.js"
 * @import {Reading} from "../reading.js"
 * @import {Task, TaskDetails} from "../wire.js"
 * @typedef {typeof CANCEL | typeof RERUN} Change
 * @typedef {{confirming?: Change, isSending?: boolean, outcome?: Child}} Progress
 */

const CANCEL = /** @type {const} */ ({
    route: "cancel-task",
    label: "Cancel task",
    question: "Cancel this task?",
    effect: "Its open calls are canceled too. What it has done stays done, and it cannot be run again.",
    yes: "Yes, cancel it",
    done: "The task was canceled.",
});
const RERUN = /** @type {const} */ ({
    route: "rerun-task",
    label: "Run again",
    question: "Run this task again?",
    effect: "It goes on from its failed step, with the approvals and keys that it has.",
    yes: "Yes, run it again",
    done: "The task was started again. Refresh to see how it goes on.",
});
const ENDS = /^TASK_STATE_(COMPLETED|FAILED|CANCELED|REJECTED)$/;

/**
 * Kept by reading, so that a question about one task never stands on another's page.
 * @type {WeakMap<Reading<TaskDetails>, Progress>}
 */
const progresses = new WeakMap();

/**
 * The buttons for the heading, and the question or outcome that goes below it.
 * @param {Reading<TaskDetails>} reading
 * @param {{agent: string, id: string}} named
 */
export function actions(reading, named) {
    const progress = progresses.get(reading) ?? {};
    progresses.set(reading, progress);
    const task = reading.value;
    const change = task && changeFor(task);
    if (progress.confirming !== change) progress.confirming = undefined;

    /** @type {(label: string, style: string, act: () => unknown) => ReturnType<typeof h>} */
    const button = (label, style, act) => {
        const click = async () => {
            if (progress.isSending) return;
            Object.assign(progress, { isSending: true, outcome: undefined });
            redraw();
            await act();
            progress.isSending = false;
            redraw();
        };
        const off = { "aria-disabled": progress.isSending && "true" };
        return h("button", { key: label, type: "button", class: style, on: { click }, ...off }, label);
    };
    const ask = (/** @type {Change | undefined} */ confirming) => Object.assign(progress, { confirming });
    const showPayloads = async () => {
        try {
            await replace(reading, await post("task-payloads", named));
        } catch (thrown) {
            progress.outcome = failure("The payloads cannot be shown.", thrown, "tasks.payload_readers");
        }
    };
    const send = async (/** @type {Change} */ { route, done }) => {
        try {
            await post(route, named);
            progress.outcome = notice("good", done);
        } catch (thrown) {
            const what = asApiError(thrown).mayPass
                ? "It is not known whether it was done."
                : "It was refused.";
            progress.outcome = failure(what, thrown, "tasks.operators");
        }
        ask(undefined);
        await reading.refresh();
    };

    const buttons = [
        task?.payloads
            ? button("Hide payloads", "", reading.refresh)
            : task && button("Show payloads", "guarded", showPayloads),
        change && button(change.label, change === CANCEL ? "danger" : "", () => ask(change)),
    ];
    const { confirming } = progress;
    const question =
        confirming &&
        h(
            "div.notice.warn.confirm",
            { key: "confirm", role: "alert" },
            h("p", null, h("strong", null, confirming.question), ` ${confirming.effect}`),
            button("No", "", () => ask(undefined)),
            button(confirming.yes, "guarded primary", () => send(confirming)),
        );
    return { buttons, message: [question, progress.outcome] };
}

/** @param {Task} task */
function changeFor({ state, durable }) {
    if (!ENDS.test(state)) return CANCEL;
    return state === "TASK_STATE_FAILED" && durable ? RERUN : undefined;
}

/**
 * @param {string} what
 * @param {unknown} thrown
 * @param {string} list
 */
function failure(what, thrown, list) {
    const { status, message } = asApiError(thrown);
    return notice(
        "bad",
        h("strong", null, what),
        " ",
        status === 403 && needs(list),
        h("small", null, message),
    );
}
