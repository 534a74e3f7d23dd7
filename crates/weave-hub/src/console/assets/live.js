// Keeps what the page shows up to date. A view asks for its data each time it is drawn; the answer is fetched
// again when the hub says that its topic has changed, and forgotten once no view asks for it.

import { asApiError, post } from "./api.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {Answers, Changes} from "./wire.js"
 * @typedef {"agents" | "activity"} Topic
 */
/**
 * @template T
 * @typedef {{value?: T, error?: ApiError}} Asked With both, the value is the last that was known.
 */

const LEAST_PAUSE_MS = 750;
const RETRY_MS = 2000;
const SLOW_RETRY_MS = 15_000;

/** How the watch on the hub stands. With neither member, it has only begun. */
export const link = {
    /** @type {Changes | undefined} */
    changes: undefined,
    /** @type {ApiError | undefined} */
    error: undefined,
};

/** @type {Map<string, Asked<unknown> & {epoch: number, isLoading: boolean, retryAt: number}>} */
const answers = new Map();
const used = new Set();
const epochs = { agents: 0, activity: 0 };
let render = () => {};
let isDue = false;

/** @param {() => void} drawPage */
export function onRedraw(drawPage) {
    render = drawPage;
}

export function redraw() {
    if (isDue) return;
    isDue = true;
    queueMicrotask(() => {
        isDue = false;
        used.clear();
        render();
        for (const key of answers.keys()) if (!used.has(key)) answers.delete(key);
    });
}

/**
 * @template {keyof Answers} Route
 * @param {Route} route
 * @param {object} body
 * @param {Topic} [topic] None for what never changes.
 * @returns {Asked<Answers[Route]>}
 */
export function ask(route, body, topic) {
    const key = `${route} ${JSON.stringify(body)}`;
    const entry = answers.get(key) ?? { epoch: -1, isLoading: false, retryAt: Infinity };
    answers.set(key, entry);
    used.add(key);
    const epoch = topic ? epochs[topic] : 0;
    if (!entry.isLoading && (entry.epoch !== epoch || entry.retryAt <= Date.now())) {
        Object.assign(entry, { epoch, isLoading: true, retryAt: Infinity });
        post(route, body)
            .then((value) => Object.assign(entry, { value, error: undefined }))
            .catch((thrown) => {
                entry.error = asApiError(thrown);
                // What we may no longer read, or what is gone, does not stay on the screen.
                if (entry.error.mayPass) entry.retryAt = Date.now() + RETRY_MS;
                else entry.value = undefined;
            })
            .finally(() => {
                entry.isLoading = false;
                redraw();
            });
    }
    return /** @type {Asked<Answers[Route]>} */ (entry);
}

/** @param {Topic} topic */
export function outdate(topic) {
    epochs[topic]++;
    redraw();
}

/**
 * Follows the hub for as long as the page is open.
 * @param {(changes: Changes) => void} onChanges
 */
export async function watch(onChanges) {
    for (;;) {
        // A browser opens six connections to a server, so a hidden tab only looks now and then.
        const turn = new AbortController();
        document.addEventListener("visibilitychange", () => turn.abort(), { signal: turn.signal });
        const last = document.hidden || link.error ? undefined : link.changes;
        try {
            const changes = await post("changes", last ?? null, turn.signal);
            Object.assign(link, { changes, error: undefined });
            if (changes.agents) epochs.agents++;
            if (changes.activity) epochs.activity++;
            onChanges(changes);
        } catch (thrown) {
            if (!turn.signal.aborted) link.error = asApiError(thrown);
        }
        redraw();
        await pause(pauseMs(), turn.signal);
        turn.abort();
    }
}

function pauseMs() {
    if (document.hidden || link.error?.mayPass === false) return SLOW_RETRY_MS;
    return link.error ? RETRY_MS : LEAST_PAUSE_MS;
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal
 */
function pause(ms, signal) {
    return new Promise((resolve) => {
        setTimeout(resolve, signal.aborted ? 0 : ms);
        signal.addEventListener("abort", resolve);
    });
}
