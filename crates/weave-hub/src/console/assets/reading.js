// What the open view has read from an agent. The agent audits each request, so one is made when the view opens or
// a button is pressed, and never by a timer. Nothing outlasts the view, least of all a payload.

import { asApiError, post } from "./api.js";
import { redraw } from "./live.js";

/**
 * @import {Asked} from "./live.js"
 * @import {Answers} from "./wire.js"
 */
/**
 * @template T
 * @typedef {Asked<T> & Controls} Reading
 */
/**
 * @typedef {object} Controls
 * @property {() => Promise<void>} refresh
 * @property {number} turn Counts the requests, so that a slow answer does not replace a later one.
 * @property {boolean} [isLoading]
 */

/** @type {Reading<unknown> | undefined} */
let current;

export function forgetReading() {
    current = undefined;
}

/**
 * @template {"tasks" | "task"} Route
 * @param {Route} route
 * @param {object} body
 */
export function readOnce(route, body) {
    if (!current) {
        /** @type {Reading<unknown>} */
        const reading = { turn: 0, refresh: () => load(reading, post(route, body)) };
        current = reading;
        reading.refresh();
    }
    return /** @type {Reading<Answers[Route]>} */ (current);
}

/**
 * Shows an answer that came by another route.
 * @template T
 * @param {Reading<T>} reading
 * @param {T} value
 */
export function replace(reading, value) {
    return load(reading, Promise.resolve(value));
}

/**
 * @param {Reading<unknown>} reading
 * @param {Promise<unknown>} answer
 */
async function load(reading, answer) {
    const turn = ++reading.turn;
    reading.isLoading = true;
    redraw();
    const outcome = await answer.then(
        (value) => ({ value, error: undefined, readAt: new Date().toISOString() }),
        (thrown) => {
            const error = asApiError(thrown);
            // What we may no longer read, or what is gone, does not stay on the screen.
            return error.mayPass ? { error } : { error, value: undefined, readAt: undefined };
        },
    );
    if (turn === reading.turn) Object.assign(reading, outcome, { isLoading: false });
    redraw();
}
