// One approval request, exactly as the agent that waits has stored it, and the form that answers it.

import { h } from "../dom.js";
import { exactJson, revealed } from "../exact.js";
import { counted, hrefOf, nameOf } from "../format.js";
import * as inbox from "../inbox.js";
import { redraw } from "../live.js";
import { badge, facts, form, notice, when, who } from "../parts.js";

/**
 * @import {Child} from "../dom.js"
 * @import {Item} from "../inbox.js"
 * @import {ApprovalDecision, Approver, Vote} from "../wire.js"
 */

const VERBS = { approved: "Approved", rejected: "Rejected", changes_requested: "Changes requested" };
/** An agent takes 4 KiB, which is never more characters than this. */
const MAX_FEEDBACK = 4096;

/** @type {WeakMap<Item, ReturnType<typeof exactJson>>} */
const drawnActions = new WeakMap();

export function isOperator() {
    return inbox.session()?.isOperator !== false;
}

/**
 * An agent's name, which leads to its page only for those who may see the fleet.
 * @param {string} id
 */
export function named(id) {
    return isOperator() ? who(id) : h("span.who", { title: id }, nameOf(id));
}

/** @param {Item} item */
export function card(item) {
    const { agent, request, outcome } = item;
    const shown = drawnActions.get(item) ?? exactJson(request.action, "action");
    drawnActions.set(item, shown);
    inbox.explain(item);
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
            h("h2", null, h("code", null, revealed(request.capability)), " at ", named(agent)),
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
            particulars(item),
        ),
        answerForm(item),
    );
}

/** @param {Item} item */
function addressOf({ agent, request }) {
    return `#/approvals/${encodeURIComponent(agent)}/${encodeURIComponent(request.id)}`;
}

/** @param {Item} item */
function particulars(item) {
    const { request, outcome } = item;
    const { user, votes, quorum, chain, traceId } = request;
    const approvals = votes.filter((vote) => vote.decision === "approved").length;
    const isKnown = outcome !== "gone" && outcome !== "expired";
    const links = [
        !inbox.isOpened(item) && h("a", { key: "request", href: addressOf(item) }, "Open request"),
        traceId &&
            isOperator() &&
            inbox.session()?.hub &&
            h("a", { key: "run", href: hrefOf("run", { id: traceId }) }, "Open run"),
    ];
    return facts([
        ["Asked by", user ? person(user) : named(request.requester)],
        user
            ? ["Through", listed([...chain, request.requester].map(named))]
            : ["On behalf of", listed(chain.map(named))],
        ["Attested by", request.chainAttestedBy && named(request.chainAttestedBy)],
        ["Asked", request.askedAt && when(request.askedAt)],
        [outcome === "expired" ? "Expired" : "Expires", (!outcome || !isKnown) && when(request.expiresAt)],
        ["Approvals", quorum > 1 && isKnown && `${approvals} of ${quorum}`],
        ["Answers", votes.length > 0 && h("ul.votes", null, votes.map(voteLine))],
        ["Task", h("code", null, request.taskId)],
        ["SHA-256", h("code", null, request.digest)],
        ["Links", links.some(Boolean) && h("span.links", null, links)],
    ]);
}

/**
 * People can often choose their own names, so the issuer's name for them is always there too.
 * @param {Approver} user
 */
function person({ issuer, subject, name, email }) {
    const lasting = `${issuer}/${subject}`;
    const [first, ...others] = [name, email, lasting].flatMap((text) => text || []);
    return h(
        "span.approver",
        null,
        h("bdi", null, revealed(first)),
        others.map((text) => h("small", null, " ", h("bdi", null, revealed(text)))),
    );
}

/** @param {Vote} vote */
function giver({ user, caller }) {
    return user ? person(user) : named(caller);
}

/** @param {Vote} vote */
function voteLine(vote) {
    return h("li", null, VERBS[vote.decision], " ", when(vote.at), " by ", giver(vote));
}

/** @param {Child[]} names */
function listed(names) {
    return names.length > 0 && names.map((name, index) => h("span", null, index > 0 && ", ", name));
}

/**
 * What the approver should know before, or after, an answer.
 * @param {Item} item
 */
function remark(item) {
    const { request, outcome, problem } = item;
    if (outcome) return item.wasLate && notice("warn", "Your answer came too late. ", ...ending(item));
    if (request.hindrance?.reason === "stale_sign_in" && inbox.isSignedIn()) {
        const href = `sign-in?fresh=1&next=${encodeURIComponent(addressOf(item))}`;
        return notice("warn", "This request needs a recent sign-in. ", h("a", { href }, "Sign in again"));
    }
    if (problem) return notice("bad", problem);
    if (!inbox.isApprovedByUs(item)) return request.hindrance && notice("warn", request.hindrance.message);
    const more = counted(request.quorum - request.votes.length, "more person", "more people");
    return h("p.standing", { role: "status" }, `You have approved. It waits for ${more}.`);
}

/**
 * @param {Item} item
 * @returns {Child[]}
 */
function ending({ request, outcome }) {
    if (outcome === "expired") return ["The request expired ", when(request.expiresAt), "."];
    const deciding = request.votes.filter((vote) => vote.decision === outcome);
    const last = deciding.at(-1);
    if (!last) return ["The request is no longer open."];
    return [VERBS[last.decision], " ", when(last.at), " by ", listed(deciding.map(giver)), "."];
}

/** @param {Item} item */
function answerForm(item) {
    const isOff = (/** @type {string} */ decision) =>
        Boolean(item.isSending || item.outcome) || (decision === "approved" && inbox.isApprovedByUs(item));
    const button = (/** @type {ApprovalDecision} */ value, /** @type {string} */ label, style = "") =>
        // Not `disabled`, which would take the keyboard's focus away.
        h(
            "button.guarded",
            { name: "decision", value, class: style, "aria-disabled": isOff(value) && "true" },
            label,
        );
    /** @type {Parameters<typeof form>[1]} */
    const submit = ({ decision, feedback }, filled) => {
        if (isOff(decision)) return;
        if (decision !== "changes_requested" || feedback.trim()) {
            inbox.decide(item, /** @type {ApprovalDecision} */ (decision), feedback.trim());
            return;
        }
        item.problem = "Say what to change.";
        filled.querySelector("textarea")?.focus();
        redraw();
    };
    const input = (/** @type {Event} */ { target }) => {
        if (target instanceof HTMLTextAreaElement) inbox.keepFeedback(item, target.value);
    };
    // A text area, because Enter in a one-line field would press the first button.
    const words = {
        name: "feedback",
        rows: 1,
        maxlength: MAX_FEEDBACK,
        "aria-label": "Feedback",
        placeholder: "Feedback, needed to request changes",
    };
    return form(
        "answer",
        submit,
        h("textarea", {
            ...words,
            value: inbox.feedbackOn(item),
            readonly: Boolean(item.outcome),
            on: { input },
        }),
        button("changes_requested", "Request changes"),
        button("rejected", "Reject", "danger"),
        button("approved", "Approve", "primary"),
        remark(item),
    );
}
