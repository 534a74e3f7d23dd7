// What is shown to someone whom the console does not know, and the way out for one who has signed in.

import { access, asApiError, post } from "./api.js";
import { h } from "./dom.js";
import { redraw } from "./live.js";
import { empty } from "./parts.js";

/** @type {string | undefined} */
let signOutProblem;

export function entrance() {
    document.title = "Weave console";
    const issuers = access.refusal?.issuers;
    return h(
        "main.locked",
        null,
        h("h1.unseen", null, "Weave console"),
        issuers ? signIn(issuers) : noToken(),
    );
}

export function signOutButton() {
    return [
        h("button.quiet", { type: "button", on: { click: signOut } }, "Sign out"),
        signOutProblem && h("p", { role: "alert" }, `You are still signed in: ${signOutProblem}`),
    ];
}

/** @param {string[]} issuers */
function signIn(issuers) {
    if (issuers.length === 0) {
        const advice = ["Give one of its issuers a ", h("code", null, "client_id"), "."];
        return empty("decisions", "This gateway has no sign-in for its console", advice);
    }
    const links = issuers.map((issuer) => {
        const href = `sign-in?${new URLSearchParams({ issuer, next: location.hash })}`;
        return h("a.button.primary", { href }, issuers.length > 1 ? `Sign in with ${issuer}` : "Sign in");
    });
    return h(
        "div.sign-in",
        null,
        empty("approvals", "Weave console", ["Sign in to see what waits for you."]),
        links,
    );
}

function noToken() {
    const advice = [
        "Open the whole URL that ",
        h("code", null, "weave console"),
        " printed. Each start makes a new one.",
    ];
    return empty("decisions", "This tab has no valid token", advice);
}

async function signOut() {
    try {
        const { next } = await post("sign-out", {});
        // The next person at this browser must not find drafts.
        sessionStorage.clear();
        location.assign(next ?? location.pathname);
    } catch (thrown) {
        signOutProblem = asApiError(thrown).message;
        redraw();
    }
}
