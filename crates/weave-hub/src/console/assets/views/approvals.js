// The inbox: what waits for a person, oldest first, or one request at its own address.

import { h } from "../dom.js";
import { counted, hrefOf, nameOf } from "../format.js";
import * as inbox from "../inbox.js";
import { link } from "../live.js";
import { empty, form, heading, notice, pager } from "../parts.js";
import { card, isOperator, named } from "./approval.js";

/**
 * @import {Item, Source} from "../inbox.js"
 * @import {Query} from "../parts.js"
 * @import {Approver} from "../wire.js"
 */

const PAGE_SIZE = 25;

/** @type {WeakMap<Item, string>} */
const searchedTexts = new WeakMap();

/**
 * What the address of one request names, if `hash` is one.
 * @param {string} hash
 * @returns {Query | undefined}
 */
export function approvalsQuery(hash) {
    // Some mail programs undo the escapes, so the agent's ID may hold slashes.
    const [, agent, id] = /^#\/approvals\/(.+)\/([^/]+)$/.exec(hash) ?? [];
    if (!agent) return undefined;
    try {
        return { agent: decodeURIComponent(agent), id: decodeURIComponent(id) };
    } catch {
        return { agent, id };
    }
}

/** @param {Query} query */
export function approvalsView(query) {
    return inbox.opened ? one(inbox.opened) : all(query);
}

/** @param {NonNullable<typeof inbox.opened>} opened */
function one({ isRead, error }) {
    const items = [...inbox.items.values()].filter(inbox.isOpened);
    const missing = error
        ? empty("warning", "This request cannot be read", error.message)
        : empty(
              "approvals",
              "No such request waits for you",
              "It was withdrawn, or it is not yours to answer.",
          );
    return [
        heading("Approval", h("a", { href: hrefOf("approvals") }, "All approvals")),
        items.length ? items.map(card) : isRead ? h("div.panel", null, missing) : loading(),
    ];
}

/** @param {Query} query */
function all(query) {
    const words = (query.search ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const found = [...inbox.items.values()]
        .filter((item) => (!query.agent || item.agent === query.agent) && mentions(item, words))
        .map((item) => ({ item, place: placeOf(item) }))
        .sort((a, b) => (a.place < b.place ? -1 : 1));
    // A page is named by its first request, so none is skipped when earlier ones are answered.
    const rest = found.filter(({ place }) => place >= (query.page ?? ""));
    const page = rest.slice(0, PAGE_SIZE).map(({ item }) => item);
    const first = found.length - rest.length + 1;
    const count = `${first} to ${first + page.length - 1} of ${counted(found.length, "request")}, oldest first.`;
    return [
        heading("Approvals", "Read from the agent that waits, and answered there.", filters(query)),
        page.length ? page.map(card) : nothing(query),
        // Below the requests, so that none of these moves a button.
        found.length > page.length && page.length > 0 && h("p.footnote", null, count),
        pager("approvals", query, rest[PAGE_SIZE]?.place ?? ""),
        troubles(),
    ];
}

/**
 * Sorts as the time of asking does. A request that has none is older than any that has.
 * @param {Item} item
 */
function placeOf({ request }) {
    return `${`${Date.parse(request.askedAt ?? "") || 0}`.padStart(15, "0")}-${request.id}`;
}

/**
 * @param {Item} item
 * @param {string[]} words In lower case.
 */
function mentions(item, words) {
    if (words.length === 0) return true;
    const { id, traceId, title, capability, requester, chain, user, action, votes } = item.request;
    const ofPerson = (/** @type {Approver | null | undefined} */ person) =>
        person ? [`user:${person.issuer}/${person.subject}`, person.email, person.name] : [];
    const joined = (/** @type {unknown[]} */ parts) => parts.join("\n").toLowerCase();
    const fixed =
        searchedTexts.get(item) ??
        joined([item.agent, id, traceId, title, capability, requester, ...chain, ...ofPerson(user), action]);
    searchedTexts.set(item, fixed);
    const answered = joined(votes.flatMap((vote) => (vote.user ? ofPerson(vote.user) : vote.caller)));
    return words.every((word) => fixed.includes(word) || answered.includes(word));
}

/** @param {Query} query */
function filters(query) {
    const agents = new Set([...inbox.items.values()].map((item) => item.agent));
    if (query.agent) agents.add(query.agent);
    const option = (/** @type {string} */ value, /** @type {string} */ label) =>
        h("option", { key: value, value, selected: value === (query.agent ?? "") }, label);
    const submit = (/** @type {Event} */ { target }) => {
        if (target instanceof HTMLSelectElement) target.form?.requestSubmit();
    };
    return form(
        "search filters",
        ({ search, agent }) => location.assign(hrefOf("approvals", { search: search.trim(), agent })),
        h("input", {
            name: "search",
            type: "search",
            value: query.search ?? "",
            placeholder: "Word, person or ID",
            "aria-label": "Search the requests",
        }),
        h(
            "select",
            { name: "agent", value: query.agent ?? "", "aria-label": "Agent", on: { change: submit } },
            option("", "All agents"),
            [...agents].sort().map((agent) => option(agent, nameOf(agent))),
        ),
        h("button", null, "Search"),
    );
}

function loading() {
    return h("div.loading", { role: "status" }, "Loading…");
}

/** @param {Query} query */
function nothing({ search, agent, page }) {
    const doubt = inbox.doubt();
    if (doubt === "loading") return loading();
    const shown = (/** @type {Parameters<typeof empty>} */ ...parts) => h("div.panel", null, empty(...parts));
    if (inbox.items.size > 0 && (search || agent || page))
        return shown("approvals", "No request fits", h("a", { href: hrefOf("approvals") }, "Show all"));
    if (doubt) return shown("warning", "No request could be read", "Some may be waiting all the same.");
    const asker = inbox.isSignedIn() ? "an agent" : "an agent that reports to the hub";
    const advice = `A request appears here when ${asker} asks for an approval that you may give.`;
    return shown("approvals", "Nothing waits for you", advice);
}

function troubles() {
    const sources = [...inbox.sources].sort(([a], [b]) => (a < b ? -1 : 1));
    const isUnread =
        inbox.known.error ||
        inbox.known.unanswered > 0 ||
        (!isOperator() && sources.some(([, source]) => source.error));
    const hasMore = isOperator()
        ? link.changes?.truncated && !inbox.isSignedIn()
        : sources.some(([, source]) => source.truncated);
    return [
        ...(isOperator() ? sources.map(([agent, source]) => trouble(agent, source)) : []),
        isUnread && notice("warn", "Some agents cannot be read just now, so requests may be missing."),
        hasMore && notice("warn", "More requests wait, and follow as these are answered."),
    ];
}

/**
 * @param {string} agent
 * @param {Source} source
 */
function trouble(agent, { error, truncated }) {
    if (!error)
        return (
            truncated &&
            notice("warn", named(agent), " has more requests, which follow as these are answered.")
        );
    const again = h("button", { type: "button", on: { click: () => inbox.askAgain(agent) } }, "Ask again");
    return notice(
        "warn",
        "The requests of ",
        named(agent),
        " cannot be read. ",
        again,
        h("small", null, error.message),
    );
}
