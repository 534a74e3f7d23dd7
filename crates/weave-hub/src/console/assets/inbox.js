// The approval requests of the agents that wait. The hub only says whom to ask, so this goes on without it.
// A gateway names the agents that have something for the person instead, and they are polled.

import { access, asApiError, post } from "./api.js";
import { draft, keepDraft } from "./drafts.js";
import { ask, link, redraw } from "./live.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {ApprovalRequest, Changes, ApprovalDecision, Ending} from "./wire.js"
 * @typedef {object} Item
 * @property {string} key
 * @property {string} agent
 * @property {ApprovalRequest} request
 * @property {Ending | "gone"} [outcome]
 * @property {boolean} [isSending]
 * @property {boolean} [wasLate] Our answer came after the request had ended.
 * @property {boolean} [isExplained] Its agent has been asked why it is gone.
 * @property {string} [sent] The feedback of the answer that ended it.
 * @property {string} [problem]
 * @typedef {object} Source An agent that is asked.
 * @property {number} dueAt
 * @property {number} retryMs The pause after it next withholds its requests.
 * @property {boolean} [isWithholding] It failed, or listed nothing although the hub says that it waits.
 * @property {boolean} [isDenied] It denies the person who has signed in, which the page does not show.
 * @property {boolean} [isLoading]
 * @property {boolean} [isRead]
 * @property {boolean} [truncated]
 * @property {ApiError} [error]
 * @typedef {{isRead?: boolean, error?: ApiError, dueAt: number}} Lookup
 */

const MAX_SETTLED = 50;
/** Leaves the browser connections for the rest of the page, however slow the agents are. */
const AT_ONCE = 2;
const REFRESH_MS = 30_000;
const POLL_MS = 10_000;
/** For an agent that denies a person who has signed in. Most agents may, and each denial is audited. */
const DENIED_MS = 300_000;
const FIRST_RETRY_MS = 1000;
const RETRY_MS = 5000;
/** Of one agent. Its pages may be empty, and need not end. */
const MAX_PAGES = 1000;
/** For the requests of all agents, in characters of JSON. Each agent has an equal share. */
const ROOM = 64 << 20;

/**
 * One that is settled is kept until the reader leaves the view, so that no other request's button slides under the
 * pointer.
 * @type {Map<string, Item>}
 */
export const items = new Map();
/** @type {Map<string, Source>} */
export const sources = new Map();
/** @type {string[]} */
let waiting = [];
/** @type {string | undefined} */
let named;

/**
 * The agents that the gateway names, and how many did not answer it.
 * @type {Lookup & {agents: string[], unanswered: number}}
 */
export const known = { agents: [], unanswered: 0, dueAt: 0 };
/**
 * The request whose own address is open.
 * @type {(Lookup & {agent: string, id: string}) | undefined}
 */
export let opened;
let isExplaining = false;

export function session() {
    return ask("session", {}).value;
}

/** Whether a person has signed in, which only a gateway's console lets them. */
export function isSignedIn() {
    return Boolean(session()?.user);
}

/** @param {Item} item */
export function isApprovedByUs({ request, outcome }) {
    return !outcome && request.hindrance?.reason === "already_approved";
}

/** @param {Item} item */
export function isOpened({ agent, request }) {
    return agent === opened?.agent && request.id === opened.id;
}

/** How many requests wait for an answer of ours. */
export function openCount() {
    return [...items.values()].filter((item) => !item.outcome && !isApprovedByUs(item)).length;
}

/**
 * Why the requests here may not be exactly those that wait.
 * @returns {"loading" | "unreadable" | "truncated" | undefined}
 */
export function doubt() {
    const all = [...sources.values()];
    const { error, isRead, truncated } = isSignedIn()
        ? { ...known, truncated: false }
        : { error: link.error, isRead: Boolean(link.changes), truncated: link.changes?.truncated };
    if (error || known.unanswered || all.some((source) => source.error)) return "unreadable";
    if (!isRead || all.some((source) => !source.isRead)) return "loading";
    return truncated || all.some((source) => source.truncated) ? "truncated" : undefined;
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
 * Asks the agent that the page's address names, whether or not it is known to wait.
 * @param {{agent?: string, id?: string}} query With an `id`, only for that request.
 */
export function visit({ agent, id }) {
    named = id ? undefined : agent;
    opened = agent && id ? { agent, id, dueAt: 0 } : undefined;
    tick();
}

/** @param {string} agent */
export function askAgain(agent) {
    const source = sources.get(agent);
    if (source) source.dueAt = 0;
    tick();
}

export function clearSettled(keep = 0) {
    const settled = [...items.values()].filter((item) => item.outcome && !isOpened(item));
    for (const { key } of settled.slice(0, Math.max(0, settled.length - keep))) items.delete(key);
}

/** Reads whatever is due. */
export function tick() {
    if (access.refusal || !session()) return;
    if (isSignedIn()) look(known, document.hidden ? REFRESH_MS : POLL_MS, readAgents);
    if (opened) look(opened, Infinity, readOne.bind(null, opened.agent, opened.id));
    // Only the agent can say that a request has ended, so it is asked until it has.
    const open = [...items.values()].filter((item) => !item.outcome).map((item) => item.agent);
    const wanted = new Set([...waiting, ...known.agents, ...open, ...(named ? [named] : [])]);
    for (const agent of sources.keys()) if (!wanted.has(agent)) sources.delete(agent);
    for (const agent of wanted)
        if (!sources.has(agent)) sources.set(agent, { dueAt: 0, retryMs: FIRST_RETRY_MS });
    const room = AT_ONCE - [...sources.values()].filter((source) => source.isLoading).length;
    const due = [...sources].filter(([, source]) => !source.isLoading && source.dueAt <= Date.now());
    for (const [agent, source] of due.slice(0, Math.max(0, room))) read(agent, source);
}

/** @param {Item} item */
export function feedbackOn(item) {
    return item.sent ?? draft(draftKey(item));
}

/**
 * @param {Item} item
 * @param {string} text
 */
export function keepFeedback(item, text) {
    keepDraft(draftKey(item), text);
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
        const answer = await post("decide", verdict);
        request.votes = answer.votes ?? [];
        if (answer.needed) request.hindrance = { reason: "already_approved", message: "" };
        else Object.assign(item, { outcome: answer.decision, sent: feedback });
        keepFeedback(item, "");
    } catch (thrown) {
        const error = asApiError(thrown);
        if (error.status === 404) Object.assign(item, { outcome: "gone", wasLate: true, isExplained: false });
        else if (error.mayPass)
            item.problem = `It is not known whether your answer arrived: ${error.message}`;
        else item.problem = `Your answer was refused: ${error.message}`;
    }
    item.isSending = false;
    askAgain(agent);
    redraw();
}

/**
 * Asks how a request that is gone has ended. The view calls this for each that it shows, and one is asked at a time.
 * @param {Item} item
 */
export async function explain(item) {
    if (item.outcome !== "gone" || item.isExplained || isExplaining) return;
    isExplaining = item.isExplained = true;
    // Without an answer it stays as it is, which is true too.
    await readOne(item.agent, item.request.id).catch(() => {});
    isExplaining = false;
    redraw();
}

/**
 * Another person may sign in at this tab.
 * @param {Item} item
 */
function draftKey({ key }) {
    const { operator, user } = session() ?? {};
    return JSON.stringify([user?.issuer, user?.subject ?? operator, key]);
}

/**
 * To a person who has signed in, an agent that denies them is one that has nothing for them.
 * @param {ApiError} error
 */
function isAbsence(error) {
    return error.status === 403 && isSignedIn();
}

/**
 * Runs `reading` if it is due. After a failure that may pass it is soon due again.
 * @param {Lookup} lookup
 * @param {number} pauseMs
 * @param {() => Promise<void>} reading
 */
async function look(lookup, pauseMs, reading) {
    if (lookup.dueAt > Date.now()) return;
    lookup.dueAt = Infinity;
    const error = await reading().then(() => undefined, asApiError);
    Object.assign(lookup, { error, isRead: true, dueAt: Date.now() + (error?.mayPass ? RETRY_MS : pauseMs) });
    tick();
    redraw();
}

async function readAgents() {
    Object.assign(known, await post("approval-agents", {}));
}

/**
 * @param {string} agent
 * @param {string} id
 */
async function readOne(agent, id) {
    try {
        for (const request of (await post("approvals", { agent, id })).requests) take(agent, request);
    } catch (thrown) {
        if (!isAbsence(asApiError(thrown))) throw thrown;
    }
}

/**
 * With the digest in the key, an action that changes is a new item, and never changes on the screen.
 * @param {string} agent
 * @param {ApprovalRequest} request
 */
function keyOf(agent, request) {
    return `${agent} ${request.digest} ${request.id}`;
}

/**
 * Adds a request, or brings it up to date. An answer that was slow does not open one that has ended.
 * @param {string} agent
 * @param {ApprovalRequest} request
 */
function take(agent, request) {
    const key = keyOf(agent, request);
    const item = items.get(key) ?? { key, agent, request };
    items.set(key, item);
    if (item.isSending || (item.outcome && item.outcome !== "gone")) return;
    if (!request.outcome && request.votes.length < item.request.votes.length) return;
    Object.assign(item.request, { votes: request.votes, hindrance: request.hindrance });
    Object.assign(item, { outcome: request.outcome ?? undefined, isExplained: false });
}

/** @param {Source} source */
function isRefused(source) {
    return source.isDenied || source.error?.mayPass === false;
}

/** @param {Source} source */
function pauseMs({ isDenied, isWithholding, error, retryMs }) {
    if (isDenied) return DENIED_MS;
    const usual = isSignedIn() && !document.hidden ? POLL_MS : REFRESH_MS;
    // What policy refuses or hides is asked for seldom, since each decision is audited.
    return isWithholding ? Math.min(retryMs, error?.mayPass ? RETRY_MS : usual) : usual;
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
        Object.assign(source, { truncated: !isWhole, error: undefined, isDenied: false });
    } catch (thrown) {
        const error = asApiError(thrown);
        source.isDenied = isAbsence(error);
        Object.assign(source, source.isDenied ? { truncated: false, error: undefined } : { error });
    }
    source.isWithholding = Boolean(source.error) || (requests.length === 0 && waiting.includes(agent));
    const wait = pauseMs(source);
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
    const open = new Map(requests.map((request) => [keyOf(agent, request), request]));
    for (const item of items.values()) {
        if (item.agent !== agent || item.isSending) continue;
        const listed = open.get(item.key);
        if (listed) {
            take(agent, listed);
        } else if (error) {
            if (Date.parse(item.request.expiresAt) < Date.now()) item.outcome ??= "gone";
        } else if (!truncated) {
            item.outcome ??= "gone";
        } else if (!item.outcome && !isOpened(item)) {
            // It may be among those that were not read, and nothing is kept of them.
            items.delete(item.key);
        }
    }
    // Part of a list is added only to an empty one, or an agent that always fails late could fill the page.
    if (error && [...items.values()].some((item) => item.agent === agent)) return;
    for (const [key, request] of open) if (!items.has(key)) take(agent, request);
    clearSettled(MAX_SETTLED);
}
