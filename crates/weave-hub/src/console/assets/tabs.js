// Lets a link of the loopback console open in a new tab, whose session storage is empty.
//
// While the browser reads a link to open it elsewhere, the link carries a random ticket. The ticket names a channel,
// on which this tab gives the token once. Channels reach only this origin in this browser profile, and cannot be
// listed, so a page that was left open by an earlier server on this port learns nothing. The token stays out of
// the address, and so out of the history and the clipboard.

import { TOKEN_KEY } from "./api.js";

/** Long enough to choose from a menu. */
const TICKET_MS = 60_000;
const ANSWER_MS = 5000;

/** @param {string} ticket */
function channelOf(ticket) {
    return new BroadcastChannel(`weave-tab ${ticket}`);
}

/** Call it before anything else reads the address or asks the server. */
export async function joinTabs() {
    for (const type of ["click", "auxclick", "contextmenu"]) addEventListener(type, offer);
    // A copied link may be pasted into a tab that is open.
    addEventListener("hashchange", takeTicket);
    const ticket = takeTicket();
    if (ticket && !sessionStorage.getItem(TOKEN_KEY)) await redeem(ticket);
}

/** Moves the ticket out of the address bar. */
function takeTicket() {
    const [, ticket, route] = /^#tab=([\w-]+)(\/.*)$/.exec(location.hash) ?? [];
    if (ticket) history.replaceState(null, "", `#${route}`);
    return ticket;
}

/** @param {string} ticket */
async function redeem(ticket) {
    const channel = channelOf(ticket);
    const token = await new Promise((resolve) => {
        channel.addEventListener("message", ({ data }) => resolve(data));
        channel.postMessage(null);
        setTimeout(resolve, ANSWER_MS);
    });
    channel.close();
    if (typeof token === "string") sessionStorage.setItem(TOKEN_KEY, token);
}

/** @param {Event} event */
function offer(event) {
    if (!(event instanceof MouseEvent && event.target instanceof Element)) return;
    const staysHere = event.type === "click" && !(event.ctrlKey || event.metaKey || event.shiftKey);
    const [link, token] = [event.target.closest("a[href^='#/']"), sessionStorage.getItem(TOKEN_KEY)];
    const href = link?.getAttribute("href");
    if (staysHere || !link || !href || !token) return;

    const ticket = crypto.randomUUID();
    const channel = channelOf(ticket);
    channel.addEventListener("message", () => {
        channel.postMessage(token);
        channel.close();
    });
    setTimeout(() => channel.close(), TICKET_MS);

    const ticketed = `#tab=${ticket}${href.slice(1)}`;
    link.setAttribute("href", ticketed);
    setTimeout(() => link.getAttribute("href") === ticketed && link.setAttribute("href", href));
}
