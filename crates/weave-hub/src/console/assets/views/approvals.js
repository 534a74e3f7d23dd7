// The inbox: what waits for a person, exactly as the agent that waits has stored it.

import { h } from "../dom.js";
import { exactJson, revealed } from "../exact.js";
import { nameOf } from "../format.js";
import * as inbox from "../inbox.js";
import { link, redraw } from "../live.js";
import { badge, empty, everyone, facts, form, heading, notice, when, who } from "../parts.js";

/**
 * @import {Item, Source} from "../inbox.js"
 * @import {ApprovalDecision} from "../wire.js"
 */

const SHOWN_AT_ONCE = 200;

/** @type {WeakMap<Item, ReturnType<typeof exactJson>>} */
const drawnActions = new WeakMap();

let shownCount = SHOWN_AT_ONCE;

export function showFirstRequests() {
    shownCount = SHOWN_AT_ONCE;
}

export function approvalsView() {
    const sources = [...inbox.sources].sort(([a], [b]) => (a < b ? -1 : 1));
    const items = [...inbox.items.values()];
    const showMore = () => {
        shownCount += SHOWN_AT_ONCE;
        redraw();
    };
    const more = Math.min(items.length - shownCount, SHOWN_AT_ONCE);
    return [
        heading("Approvals", "Read from the agent that waits, and answered there. The hub sees neither."),
        items.length ? items.slice(0, shownCount).map(card) : nothing(),
        // Below the requests, so that none of these moves a button.
        more > 0 &&
            h(
                "div.pager",
                null,
                h("button", { type: "button", on: { click: showMore } }, `Show ${more} more`),
            ),
        sources.map(([agent, source]) => trouble(agent, source)),
        link.changes?.truncated && notice("warn", "More agents wait, and are asked once these are answered."),
    ];
}

function nothing() {
    const doubt = inbox.doubt();
    if (doubt === "loading") return h("div.loading", { role: "status" }, "Loading…");
    const content = doubt
        ? empty("warning", "No request could be read", "Some may be waiting all the same.")
        : empty(
              "approvals",
              "Nothing waits for you",
              "A request appears here when an agent that reports to the hub asks for an approval that you may give.",
          );
    return h("div.panel", null, content);
}

/**
 * @param {string} agent
 * @param {Source} source
 */
function trouble(agent, { error, truncated }) {
    if (!error)
        return (
            truncated && notice("warn", who(agent), " has more requests, which follow as these are answered.")
        );
    const again = h("button", { type: "button", on: { click: () => inbox.askAgain(agent) } }, "Ask again");
    return notice(
        "warn",
        "The requests of ",
        who(agent),
        " cannot be read. ",
        again,
        h("small", null, error.message),
    );
}

/** @param {Item} item */
function card(item) {
    const { agent, request, outcome } = item;
    const shown = drawnActions.get(item) ?? exactJson(request.action, "action");
    drawnActions.set(item, shown);
    return h(
        "article.panel.request",
        {
            key: item.key,
            class: outcome && "settled",
            "aria-label": `${request.capability} at ${nameOf(agent)}`,
        },
        h(
            "header",
            null,
            h("h2", null, h("code", null, revealed(request.capability)), " at ", who(agent)),
            h(
                "span.badges",
                { role: "status" },
                !outcome && inbox.sources.get(agent)?.error && h("small", null, "as last known"),
                badge(outcome ?? "awaiting_approval"),
            ),
        ),
        h(
            "div.terms",
            null,
            h("div.stack", null, request.title && h("p.title", null, revealed(request.title)), shown),
            facts([
                ["Asked by", who(request.requester)],
                ["On behalf of", everyone(request.chain)],
                ["Attested by", request.chainAttestedBy && who(request.chainAttestedBy)],
                ["Expires", when(request.expiresAt)],
                ["Task", h("code", null, request.taskId)],
                ["SHA-256", h("code", null, request.digest)],
            ]),
        ),
        answerForm(item),
    );
}

/** @param {Item} item */
function answerForm(item) {
    // Not `disabled`, which would take the keyboard's focus away.
    const off = { "aria-disabled": Boolean(item.isSending || item.outcome) && "true" };
    const button = (/** @type {ApprovalDecision} */ value, /** @type {string} */ label, style = "") =>
        h("button.guarded", { name: "decision", value, class: style, ...off }, label);
    /** @type {Parameters<typeof form>[1]} */
    const submit = ({ decision, feedback }, filled) => {
        if (item.outcome) return;
        if (decision !== "changes_requested" || feedback.trim()) {
            inbox.decide(item, /** @type {ApprovalDecision} */ (decision), feedback.trim());
            return;
        }
        item.problem = "Say what to change.";
        filled.querySelector("textarea")?.focus();
        redraw();
    };
    // A text area, because Enter in a one-line field would press the first button.
    const words = {
        name: "feedback",
        rows: 1,
        "aria-label": "Feedback",
        placeholder: "Feedback, needed to request changes",
    };
    return form(
        "answer",
        submit,
        h("textarea", { ...words, readonly: Boolean(item.outcome) }),
        button("changes_requested", "Request changes"),
        button("rejected", "Reject", "danger"),
        button("approved", "Approve", "primary"),
        item.problem && notice("bad", item.problem),
    );
}
