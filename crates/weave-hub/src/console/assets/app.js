// The frame of the page, and which view is in it.

import { access, takeToken } from "./api.js";
import { drawGuarded, guardButtons } from "./buttons.js";
import { draw, h } from "./dom.js";
import { entrance, signOutButton } from "./entrance.js";
import { hrefOf, nameOf, setNaming } from "./format.js";
import * as inbox from "./inbox.js";
import { ask, link, onRedraw, prefetch, redraw, watch } from "./live.js";
import { heading, icon, notice } from "./parts.js";
import { forgetReading } from "./reading.js";
import { joinTabs } from "./tabs.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { approvalsQuery, approvalsView } from "./views/approvals.js";
import { decisionsView } from "./views/decisions.js";
import { overviewView } from "./views/overview.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { taskView } from "./views/task.js";
import { tasksView } from "./views/tasks.js";

/**
 * @import {ApiError} from "./api.js"
 * @import {Child} from "./dom.js"
 * @import {Query} from "./parts.js"
 * @import {Answers} from "./wire.js"
 */

const THEME_KEY = "weave-theme";
const CLOCK_MS = 1000;
const SECTIONS = /** @type {const} */ ([
    ["overview", "Overview"],
    ["agents", "Agents"],
    ["runs", "Runs"],
    ["decisions", "Decisions"],
    ["approvals", "Approvals"],
]);
/** @type {Map<string, [section: string, view: (query: Query) => Child]>} */
const VIEWS = new Map([
    ["overview", ["overview", overviewView]],
    ["agents", ["agents", agentsView]],
    ["agent", ["agents", agentView]],
    ["tasks", ["agents", tasksView]],
    ["task", ["agents", taskView]],
    ["runs", ["runs", runsView]],
    ["run", ["runs", runView]],
    ["decisions", ["decisions", decisionsView]],
    ["approvals", ["approvals", approvalsView]],
]);

let route = readRoute();
let isWatching = false;

function readRoute() {
    const [, name, search] = /^#\/(\w*)\??(.*)$/.exec(location.hash) ?? [];
    const query = approvalsQuery(location.hash) ?? Object.fromEntries(new URLSearchParams(search));
    // Two agents' pages share nothing, least of all a half-filled form.
    return { name: name || "overview", query, key: `${name} ${query.id ?? ""}` };
}

function navigate() {
    // A new token is that of a new console, which may be another operator's.
    if (takeToken()) return location.reload();
    const before = route;
    route = readRoute();
    forgetReading();
    inbox.visit(route.name === "approvals" ? route.query : {});
    redraw();
    if (before.key === route.key && before.query.page === route.query.page) return;
    inbox.clearSettled();
    queueMicrotask(() => {
        scrollTo(0, 0);
        focusHeading();
    });
}

function focusHeading() {
    document.querySelector("h1")?.focus({ preventScroll: true });
}

function page() {
    if (access.refusal) return entrance();
    const { value: session, error } = ask("session", {});
    if (session) setNaming(session.hub ?? session.operator, session.idTemplate);
    if (session?.isOperator && !isWatching) {
        isWatching = true;
        watch(inbox.follow);
    }
    // An approver has only their inbox.
    const name = session && !session.isOperator ? "approvals" : route.name;
    const [section, view] = VIEWS.get(name) ?? ["", lost];
    const waiting = inbox.tally();
    const label = SECTIONS.find(([one]) => one === section)?.[1];
    document.title = `${waiting ? `(${waiting}) ` : ""}${label ? `${label} · ` : ""}Weave console`;
    const content = session && view(name === route.name ? route.query : {});
    if (session?.isOperator) {
        prefetch(() => [agentsView({}), runsView({}), decisionsView({}), overviewView({})]);
    }
    return [
        h("button.skip", { type: "button", on: { click: focusHeading } }, "Skip to content"),
        sidebar(section, waiting, session),
        h("main", null, banner(link.error ?? error, session), h("div.view", { key: route.key }, content)),
    ];
}

/**
 * @param {string} section
 * @param {string} waiting
 * @param {Answers["session"] | undefined} session
 */
function sidebar(section, waiting, session) {
    const sections = SECTIONS.filter(([name]) => session?.isOperator || name === "approvals");
    const links = sections.map(([name, label]) =>
        h(
            "a",
            { href: hrefOf(name), "aria-current": name === section && "page" },
            icon(name),
            label,
            name === "approvals" && waiting && h("span.tally", null, waiting),
        ),
    );
    const [tone, state] = link.error
        ? ["bad", "Not live"]
        : link.changes
          ? ["good", "Live"]
          : ["plain", "Connecting"];
    const theme = {
        type: "button",
        "aria-label": "Switch between light and dark",
        on: { click: switchTheme },
    };
    return h(
        "aside.sidebar",
        null,
        h("div.brand", null, h("img", { src: "icon.svg", alt: "" }), "Weave", h("span", null, "console")),
        h("nav", { "aria-label": "Views" }, links),
        h(
            "footer",
            null,
            session && visitor(session),
            session?.isOperator !== false && h("span.badge", { class: tone, role: "status" }, state),
            session?.user && signOutButton(),
            h("button.quiet", theme, icon("theme")),
        ),
    );
}

/** @param {Answers["session"]} session */
function visitor({ operator, user }) {
    if (!user) return h("p", { title: operator }, "Acting as", h("strong", null, nameOf(operator)));
    const title = `user:${user.issuer}/${user.subject}`;
    return h("p", { title }, "Signed in as", h("strong", null, user.name ?? user.email ?? user.subject));
}

/**
 * @param {ApiError | undefined} error
 * @param {Answers["session"] | undefined} session
 */
function banner(error, session) {
    if (!error) return null;
    const say = (/** @type {string} */ title, /** @type {string} */ advice) =>
        notice("bad", h("strong", null, title), ` ${advice}`, h("small", null, error.message));
    if (error.status === 0 || error.status === 503) {
        if (session?.user || location.pathname !== "/") {
            return say("The gateway or its issuer is away.", "This page goes on when it is back.");
        }
        return say("The console has stopped.", "Start it again, and open the URL that it prints.");
    }
    if (error.status === 403) {
        return say(
            "This identity may not watch the hub.",
            "It must be an operator there, and policy must allow it.",
        );
    }
    if (error.status === 429) return say("The hub is busy.", "What you see is the last that was known.");
    return say("The hub is down.", "Calls between agents go on. What you see is the last that was known.");
}

function lost() {
    return heading("No such page", h("a", { href: hrefOf("overview") }, "Go to the overview"));
}

function switchTheme() {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme
        ? dataset.theme === "dark"
        : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem(THEME_KEY, dataset.theme);
}

await joinTabs();
takeToken();
document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
guardButtons();
onRedraw(() => drawGuarded(() => draw(document.body, page())));
addEventListener("hashchange", navigate);
navigate();
setInterval(() => {
    inbox.tick();
    if (!document.hidden) redraw();
}, CLOCK_MS);
