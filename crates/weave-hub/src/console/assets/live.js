// Keeps what the page shows up to date. A view asks for its data each time it is drawn; the answer is fetched
// again when the hub says that its topic has changed, and kept for when the hub is down.

import { access, asApiError, post } from "./api.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {Answers, Changes} from "./wire.js"
 * @typedef {"agents" | "activity"} Topic
 */
/**
 * @template T
 * @typedef {{value?: T, error?: ApiError, readAt?: string}} Asked With both, the value is the last that was known.
 */
/**
 * @typedef {object} Progress
 * @property {number} epoch That of its topic when it was last asked for.
 * @property {number} askedAt
 * @property {number} retryAt
 * @property {boolean} [isLoading]
 * @property {boolean} [isOutdated] It is back on the screen, and has changed since it was last there.
 * @typedef {Asked<unknown> & Progress} Entry
 */

const LEAST_PAUSE_MS = 750;
const RETRY_MS = 2000;
const SLOW_RETRY_MS = 15_000;
const PREFETCH_MS = 5000;
const MAX_KEPT = 100;

/** How the watch on the hub stands. With neither member, it has only begun. */
export const link = {
    /** @type {Changes | undefined} */
    changes: undefined,
    /** @type {ApiError | undefined} */
    error: undefined,
};

/**
 * The one that was asked for last comes last.
 * @type {Map<string, Entry>}
 */
const answers = new Map();
/** The keys of the answers on the screen, now and after the last redraw. */
let [shown, shownBefore] = [new Set(), new Set()];
let isPrefetching = false;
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
        [shown, shownBefore] = [new Set(), shown];
        render();
        for (const key of [...answers.keys()].slice(0, -MAX_KEPT)) if (!shown.has(key)) answers.delete(key);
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
    const entry = answers.get(key) ?? { epoch: -1, askedAt: 0, retryAt: Infinity };
    answers.delete(key);
    answers.set(key, entry);
    const epoch = topic ? epochs[topic] : 0;
    const hasChanged = entry.epoch !== epoch;
    let isWanted = hasChanged || (entry.retryAt <= Date.now() && !link.error);
    if (isPrefetching) {
        const isIdle = link.changes && !link.error && ![...answers.values()].some((each) => each.isLoading);
        isWanted &&= Boolean(isIdle) && entry.askedAt + PREFETCH_MS <= Date.now();
    } else {
        if (!shownBefore.has(key) && (hasChanged || entry.error || link.error))
            entry.isOutdated = isWanted = true;
        shown.add(key);
    }
    if (isWanted && !entry.isLoading) load(entry, post(route, body), epoch);
    // Under a live link, an old answer would pass for a new one.
    return /** @type {Asked<Answers[Route]>} */ (entry.isOutdated && !link.error ? {} : entry);
}

/**
 * Fetches the answers of views that are not on the screen, slowly and one at a time, to have them in an outage.
 * @param {() => void} drawViews
 */
export function prefetch(drawViews) {
    isPrefetching = true;
    try {
        drawViews();
    } finally {
        isPrefetching = false;
    }
}

/**
 * @param {Entry} entry
 * @param {Promise<unknown>} answer
 * @param {number} epoch
 */
async function load(entry, answer, epoch) {
    Object.assign(entry, { epoch, isLoading: true, askedAt: Date.now(), retryAt: Infinity });
    try {
        Object.assign(entry, { value: await answer, error: undefined, readAt: new Date().toISOString() });
    } catch (thrown) {
        entry.error = asApiError(thrown);
        // What we may no longer read, or what is gone, does not stay on the screen.
        if (entry.error.mayPass) entry.retryAt = Date.now() + RETRY_MS;
        else entry.value = undefined;
    }
    Object.assign(entry, { isLoading: false, isOutdated: false });
    redraw();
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
    while (!access.refusal) {
        // A browser opens six connections to a server, so a hidden tab only looks now and then.
        const turn = new AbortController();
        document.addEventListener("visibilitychange", () => turn.abort(), { signal: turn.signal });
        const last = document.hidden || link.error ? undefined : link.changes;
        try {
            const changes = await post(
                "changes",
                last ? { ...last, awaitingApproval: [] } : null,
                turn.signal,
            );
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
