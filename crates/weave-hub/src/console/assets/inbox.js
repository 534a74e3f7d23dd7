// The approval requests of the agents that wait. The hub only says whom to ask, so this goes on without it.

import { asApiError, post } from "./api.js";
import { link, redraw } from "./live.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {ApprovalRequest, Changes, ApprovalDecision} from "./wire.js"
 * @typedef {object} Item
 * @property {string} key
 * @property {string} agent
 * @property {ApprovalRequest} request
 * @property {ApprovalDecision | "gone"} [outcome]
 * @property {boolean} [isSending]
 * @property {string} [problem]
 * @typedef {object} Source An agent that is asked.
 * @property {number} dueAt
 * @property {number} retryMs The pause after it next withholds its requests.
 * @property {boolean} [isWithholding] It failed, or listed nothing although the hub says that it waits.
 * @property {boolean} [isLoading]
 * @property {boolean} [isRead]
 * @property {boolean} [truncated]
 * @property {ApiError} [error]
 */

const MAX_SETTLED = 50;
/** Leaves the browser connections for the rest of the page, however slow the agents are. */
const AT_ONCE = 2;
const REFRESH_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const RETRY_MS = 5000;
/** Of one agent. Its pages may be empty, and need not end. */
const MAX_PAGES = 1000;
/** For the requests of all agents, in characters of JSON. Each agent has an equal share. */
const ROOM = 64 << 20;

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

/**
 * Why the requests here may not be exactly those that wait.
 * @returns {"loading" | "unreadable" | "truncated" | undefined}
 */
export function doubt() {
    const all = [...sources.values()];
    if (link.error || all.some((source) => source.error)) return "unreadable";
    if (!link.changes || all.some((source) => !source.isRead)) return "loading";
    return link.changes.truncated || all.some((source) => source.truncated) ? "truncated" : undefined;
}

/** The count for a badge, or nothing. */
export function tally() {
    const [count, why] = [openCount(), doubt()];
    if (why === "truncated") return `${count}+`;
    if (count > 0) return `${count}`;
    return [...sources.values()].some((source) => source.error) ? "?" : "";
}

/** @param {Changes} changes */
export function follow(changes) {
    waiting = changes.awaitingApproval;
    for (const source of sources.values()) {
        // An agent that is back, or a change of standing, may end that. The agent may hear of it after us.
        const mayRecover = changes.agents && source.isWithholding;
        if (mayRecover) source.retryMs = FIRST_RETRY_MS;
        if (mayRecover || (changes.approvals && !isRefused(source))) source.dueAt = 0;
    }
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
    // Only the agent can say that a request has ended, so it is asked until it has.
    const open = [...items.values()].filter((item) => !item.outcome).map((item) => item.agent);
    const wanted = new Set([...waiting, ...open, ...(named ? [named] : [])]);
    for (const agent of sources.keys()) if (!wanted.has(agent)) sources.delete(agent);
    for (const agent of wanted)
        if (!sources.has(agent)) sources.set(agent, { dueAt: 0, retryMs: FIRST_RETRY_MS });
    const room = AT_ONCE - [...sources.values()].filter((source) => source.isLoading).length;
    const due = [...sources].filter(([, source]) => !source.isLoading && source.dueAt <= Date.now());
    for (const [agent, source] of due.slice(0, Math.max(0, room))) read(agent, source);
}

/**
 * @param {Item} item
 * @param {ApprovalDecision} decision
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
    /** @type {ApprovalRequest[]} */
    const requests = [];
    try {
        const isWhole = await readPages(agent, requests);
        Object.assign(source, { truncated: !isWhole, error: undefined });
    } catch (thrown) {
        source.error = asApiError(thrown);
    }
    source.isWithholding = Boolean(source.error) || (requests.length === 0 && waiting.includes(agent));
    // What policy refuses or hides is asked for seldom, since each decision is audited.
    const longest = source.error?.mayPass ? RETRY_MS : REFRESH_MS;
    const wait = source.isWithholding ? Math.min(source.retryMs, longest) : REFRESH_MS;
    source.retryMs = source.isWithholding ? 2 * wait : FIRST_RETRY_MS;
    if (sources.get(agent) === source) reconcile(agent, requests, source);
    // A change that was announced meanwhile has made it due already.
    source.dueAt = Math.min(source.dueAt, Date.now() + wait);
    Object.assign(source, { isLoading: false, isRead: true });
    // To the back, so that the agents take turns.
    if (sources.get(agent) === source && sources.delete(agent)) sources.set(agent, source);
    tick();
    redraw();
}

/**
 * Adds the agent's requests to `requests`, and says whether they are all.
 * @param {string} agent
 * @param {ApprovalRequest[]} requests
 */
async function readPages(agent, requests) {
    let [pageToken, room] = ["", ROOM / sources.size];
    for (let page = 0; page < MAX_PAGES; page++) {
        const answer = await post("approvals", { agent, pageToken });
        for (const request of answer.requests) {
            if (room <= 0) return false;
            room -= JSON.stringify(request).length;
            requests.push(request);
        }
        pageToken = answer.nextPageToken;
        if (!pageToken) return true;
    }
    return false;
}

/**
 * @param {string} agent
 * @param {ApprovalRequest[]} requests
 * @param {Source} source
 */
function reconcile(agent, requests, { error, truncated }) {
    // With the digest in the key, an action that changes is a new item, and never changes on the screen.
    const open = new Map(requests.map((request) => [`${agent} ${request.digest} ${request.id}`, request]));
    for (const item of items.values()) {
        if (item.agent !== agent || item.isSending) continue;
        if (open.has(item.key)) {
            if (item.outcome === "gone") item.outcome = undefined;
        } else if (error) {
            if (Date.parse(item.request.expiresAt) < Date.now()) item.outcome ??= "gone";
        } else if (!truncated) {
            item.outcome ??= "gone";
        } else if (!item.outcome) {
            // It may be among those that were not read, and nothing is kept of them.
            items.delete(item.key);
        }
    }
    // Part of a list is added only to an empty one, or an agent that always fails late could fill the page.
    if (error && [...items.values()].some((item) => item.agent === agent)) return;
    for (const [key, request] of open) if (!items.has(key)) items.set(key, { key, agent, request });
    clearSettled(MAX_SETTLED);
}
