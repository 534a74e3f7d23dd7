// The registered agents.

import { h } from "../dom.js";
import { counted, hrefOf, nameOf } from "../format.js";
import { ask } from "../live.js";
import { badge, choices, empty, form, heading, loaded, pager } from "../parts.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Agent} from "../wire.js"
 */

const PAGE_SIZE = 48;
const SHOWN_CAPABILITIES = 12;
const FIELDS = { agents: "Name", capabilities: "Capability", tags: "Tag" };
const HEALTH = { "": "All", healthy: "Healthy", degraded: "Degraded", down: "Down" };

/** @param {Query} query */
export function agentsView(query) {
    const { find, health, page } = query;
    const by = Object.keys(FIELDS).find((field) => field === query.by) ?? "agents";
    const filter = find ? { [by]: [find.includes("*") || find.includes("://") ? find : `*${find}*`] } : {};
    const asked = ask(
        "agents",
        { ...filter, health: health ? [health] : [], pageSize: PAGE_SIZE, pageToken: page },
        "agents",
    );
    const search = form(
        "search",
        (fields) => location.assign(hrefOf("agents", { health, by: fields.by, find: fields.find.trim() })),
        h(
            "select",
            { name: "by", "aria-label": "Search by" },
            Object.entries(FIELDS).map(([value, label]) =>
                h("option", { value, selected: value === by }, label),
            ),
        ),
        h("input", {
            name: "find",
            type: "search",
            value: find ?? "",
            placeholder: "Search",
            "aria-label": "Search agents",
        }),
    );
    const none = (/** @type {string} */ nextPage) =>
        find || health || page || nextPage
            ? empty("agents", "No agent on this page fits", "Try another search, or another filter.")
            : empty("agents", "No agents yet", [
                  "An agent registers when its config has a ",
                  h("code", null, "hub"),
                  " section.",
              ]);
    return [
        heading(
            "Agents",
            "The hub vouches for each ID. The rest is the agent's own word.",
            search,
            choices("agents", query, "health", HEALTH),
        ),
        loaded(asked, ({ agents, nextPageToken }) => [
            agents.length
                ? h("div.cards", null, agents.map(card))
                : h("div.panel", null, none(nextPageToken)),
            pager("agents", query, nextPageToken),
        ]),
    ];
}

/** @param {Agent} agent */
export function badges(agent) {
    return h("span.badges", null, agent.standing?.suspension && badge("suspended"), badge(agent.health));
}

/** @param {Agent} agent */
function card(agent) {
    const { id, capabilities, instances, standing } = agent;
    const name = nameOf(id);
    const rest = capabilities.length - SHOWN_CAPABILITIES;
    const down = instances.filter((instance) => instance.health === "down").length;
    const notes = [
        agent.name !== name && `“${agent.name}”`,
        agent.version && `version ${agent.version}`,
        [counted(instances.length, "instance"), down > 0 && `, ${down} down`],
        typeof standing?.trust === "number" && `trust ${standing.trust}`,
    ];
    return h(
        "article.card",
        { key: id, "aria-label": name },
        h(
            "header",
            null,
            h("h2", null, h("a", { href: hrefOf("agent", { id }), title: id }, name)),
            badges(agent),
        ),
        h("p.description", null, agent.description || "No description."),
        h(
            "ul.chips",
            { "aria-label": "Capabilities" },
            capabilities.slice(0, SHOWN_CAPABILITIES).map((each) => h("li", null, each.name)),
            rest > 0 && h("li", null, `+${rest}`),
        ),
        h(
            "footer",
            null,
            notes.map((note) => note && h("span", null, note)),
        ),
    );
}
