// The approval requests of the agents that wait. The hub only says whom to ask, so this goes on without it.

import { asApiError, post } from "./api.js";
import { redraw } from "./live.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {ApprovalRequest, Changes, Ruling} from "./wire.js"
 * @typedef {object} Item
 * @property {string} key
 * @property {string} agent
 * @property {ApprovalRequest} request
 * @property {Ruling | "gone"} [outcome]
 * @property {boolean} [isSending]
 * @property {string} [problem]
 * @typedef {{dueAt: number, isLoading: boolean, isRead: boolean, truncated: boolean, error?: ApiError}} Source
 */

const MAX_AGENTS = 50;
const MAX_SETTLED = 50;
/** Leaves the browser connections for the rest of the page, however slow the agents are. */
const AT_ONCE = 2;
const REFRESH_MS = 30_000;
const RETRY_MS = 5000;

/**
 * In the order in which they came. One that is settled keeps its place until the operator leaves the view, so
 * that no other request's button slides under the pointer.
 * @type {Map<string, Item>}
 */
export const items = new Map();
/** @type {Map<string, Source>} */
export const sources = new Map();
/** @type {string[]} */
let waiting = [];
/** @type {string | undefined} */
let named;

export function openCount() {
    return [...items.values()].filter((item) => !item.outcome).length;
}

export function unaskedCount() {
    return Math.max(0, waiting.length - MAX_AGENTS);
}

/** @param {Changes} changes */
export function follow(changes) {
    waiting = changes.awaitingApproval;
    if (changes.approvals) for (const source of sources.values()) if (!isRefused(source)) source.dueAt = 0;
    tick();
}

/**
 * Asks this agent too, whether or not the hub knows that it waits.
 * @param {string | undefined} agent
 */
export function include(agent) {
    named = agent;
    tick();
}

/** @param {string} agent */
export function askAgain(agent) {
    const source = sources.get(agent);
    if (source) source.dueAt = 0;
    tick();
}

export function clearSettled(keep = 0) {
    const settled = [...items.values()].filter((item) => item.outcome);
    for (const { key } of settled.slice(0, Math.max(0, settled.length - keep))) items.delete(key);
}

/** Reads whatever is due. */
export function tick() {
    const wanted = new Set([...waiting.slice(0, MAX_AGENTS), ...(named ? [named] : [])]);
    for (const agent of sources.keys()) {
        if (wanted.has(agent)) continue;
        sources.delete(agent);
        reconcile(agent, []);
    }
    for (const agent of wanted) {
        if (!sources.has(agent))
            sources.set(agent, { dueAt: 0, isLoading: false, isRead: false, truncated: false });
    }
    const room = AT_ONCE - [...sources.values()].filter((source) => source.isLoading).length;
    const due = [...sources].filter(([, source]) => !source.isLoading && source.dueAt <= Date.now());
    for (const [agent, source] of due.slice(0, Math.max(0, room))) read(agent, source);
}

/**
 * @param {Item} item
 * @param {Ruling} decision
 * @param {string} feedback
 */
export async function decide(item, decision, feedback) {
    if (item.isSending || item.outcome) return;
    const { agent, request } = item;
    Object.assign(item, { isSending: true, problem: undefined });
    redraw();
    try {
        const verdict = { agent, id: request.id, digest: request.digest, decision, feedback };
        item.outcome = (await post("decide", verdict)).decision;
    } catch (thrown) {
        const error = asApiError(thrown);
        if (error.status === 404) item.outcome = "gone";
        else if (error.mayPass)
            item.problem = `It is not known whether your answer arrived: ${error.message}`;
        else item.problem = `Your answer was refused: ${error.message}`;
    }
    item.isSending = false;
    askAgain(agent);
    redraw();
}

/** @param {Source} source */
function isRefused(source) {
    return source.error?.mayPass === false;
}

/**
 * @param {string} agent
 * @param {Source} source
 */
async function read(agent, source) {
    Object.assign(source, { isLoading: true, dueAt: Infinity });
    try {
        const { requests, truncated } = await post("approvals", { agent });
        Object.assign(source, { truncated, error: undefined });
        if (sources.get(agent) === source) reconcile(agent, requests);
    } catch (thrown) {
        source.error = asApiError(thrown);
    }
    // A change that was announced meanwhile has made it due already.
    const wait = source.error ? RETRY_MS : REFRESH_MS;
    source.dueAt = isRefused(source) ? Infinity : Math.min(source.dueAt, Date.now() + wait);
    Object.assign(source, { isLoading: false, isRead: true });
    // To the back, so that the agents take turns.
    if (sources.get(agent) === source && sources.delete(agent)) sources.set(agent, source);
    tick();
    redraw();
}

/**
 * @param {string} agent
 * @param {ApprovalRequest[]} requests
 */
function reconcile(agent, requests) {
    // With the digest in the key, an action that changes is a new item, and never changes on the screen.
    const open = new Map(requests.map((request) => [`${agent} ${request.digest} ${request.id}`, request]));
    for (const item of items.values()) {
        if (item.agent !== agent || item.isSending) continue;
        if (!open.has(item.key)) item.outcome ??= "gone";
        else if (item.outcome === "gone") item.outcome = undefined;
    }
    for (const [key, request] of open) if (!items.has(key)) items.set(key, { key, agent, request });
    clearSettled(MAX_SETTLED);
}
