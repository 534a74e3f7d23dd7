// The frame of the page, and which view is in it.

import { takeToken } from "./api.js";
import { drawGuarded, guardButtons } from "./buttons.js";
import { draw, h } from "./dom.js";
import { hrefOf, nameOf, setNaming } from "./format.js";
import * as inbox from "./inbox.js";
import { ask, link, onRedraw, prefetch, redraw, watch } from "./live.js";
import { empty, heading, icon, notice } from "./parts.js";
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
 * @import {Child} from "./dom.js"
 * @import {Query} from "./parts.js"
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
    const session = ask("session", {});
    if (session.value) setNaming(session.value.hub, session.value.idTemplate);
    if (session.error?.status === 401 || link.error?.status === 401) return locked();
    const [section, view] = VIEWS.get(route.name) ?? ["", lost];
    const waiting = inbox.tally();
    const label = SECTIONS.find(([name]) => name === section)?.[1];
    document.title = `${waiting ? `(${waiting}) ` : ""}${label ? `${label} · ` : ""}Weave console`;
    const content = session.value && view(route.query);
    prefetch(() => [agentsView({}), runsView({}), decisionsView({}), overviewView({})]);
    return [
        h("button.skip", { type: "button", on: { click: focusHeading } }, "Skip to content"),
        sidebar(section, waiting, session.value?.operator),
        h("main", null, banner(), h("div.view", { key: route.key }, content)),
    ];
}

/**
 * @param {string} section
 * @param {string} waiting
 * @param {string | undefined} operator
 */
function sidebar(section, waiting, operator) {
    const links = SECTIONS.map(([name, label]) =>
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
        h("div.brand", null, h("img", { src: "/icon.svg", alt: "" }), "Weave", h("span", null, "console")),
        h("nav", { "aria-label": "Views" }, links),
        h(
            "footer",
            null,
            operator && h("p", { title: operator }, "Acting as", h("strong", null, nameOf(operator))),
            h("span.badge", { class: tone, role: "status" }, state),
            h("button.quiet", theme, icon("theme")),
        ),
    );
}

function banner() {
    if (!link.error) return null;
    const say = (/** @type {string} */ title, /** @type {string} */ advice) =>
        notice("bad", h("strong", null, title), ` ${advice}`, h("small", null, link.error?.message));
    if (link.error.status === 0 || link.error.status === 503) {
        return say("The console has stopped.", "Start it again, and open the URL that it prints.");
    }
    if (link.error.status === 403) {
        return say(
            "This identity may not watch the hub.",
            "It must be an operator there, and policy must allow it.",
        );
    }
    if (link.error.status === 429) return say("The hub is busy.", "What you see is the last that was known.");
    return say("The hub is down.", "Calls between agents go on. What you see is the last that was known.");
}

function locked() {
    document.title = "Weave console";
    const advice = [
        "Open the whole URL that ",
        h("code", null, "weave console"),
        " printed. Each start makes a new one.",
    ];
    return h(
        "main.locked",
        null,
        h("h1.unseen", null, "Weave console"),
        empty("decisions", "This tab has no valid token", advice),
    );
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
watch(inbox.follow);
setInterval(() => {
    inbox.tick();
    if (!document.hidden) redraw();
}, CLOCK_MS);
