// One ID: its card and instances if it is registered, and its standing either way.

import { asApiError, post } from "../api.js";
import { h } from "../dom.js";
import { hrefOf, nameOf } from "../format.js";
import { ask, outdate, redraw } from "../live.js";
import { badge, empty, facts, form, heading, loaded, notice, panel, table, when, who } from "../parts.js";
import { badges } from "./agents.js";

/**
 * @import {Query} from "../parts.js"
 * @import {Agent, Capability, Standing} from "../wire.js"
 */

/** @type {{subject: string, message: string} | undefined} */
let failure;
/** The changes that have been sent and not answered. */
const underWay = new Set();

/** @param {Query} query */
export function agentView({ id = "" }) {
    const asked = ask("agents", { agents: [id], includeSchemas: true }, "agents");
    const agent = asked.value?.agents.find((each) => each.id === id);
    const links = Object.entries({
        overview: "Picture",
        tasks: "Tasks",
        runs: "Runs",
        decisions: "Decisions",
        approvals: "Approvals",
    });
    const buttons = links.map(([view, label]) => h("a.button", { href: hrefOf(view, { agent: id }) }, label));
    const unlisted = () => [
        h(
            "div.panel",
            null,
            empty(
                "agents",
                "Not registered",
                "It may be a person or a client. Its standing counts all the same.",
            ),
        ),
        loaded(ask("standing", { subject: id }, "agents"), ({ standing }) => standingPanel(id, standing)),
    ];
    const listed = (/** @type {Agent} */ agent) => [
        h("div.stack", null, about(agent)),
        standingPanel(id, agent.standing),
    ];
    return [
        heading(nameOf(id), h("code", null, id), buttons),
        loaded(asked, () => h("div.split", null, agent ? listed(agent) : unlisted())),
    ];
}

/** @param {Agent} agent */
function about(agent) {
    const card = facts([
        ["Name", agent.name],
        ["Version", agent.version],
        ["Description", agent.description],
    ]);
    const instances = agent.instances.map(({ id, address, health, registeredAt, seenAt }) => ({
        key: id,
        cells: [
            h("code", null, id),
            h("code", null, address),
            when(registeredAt),
            [badge(health), health === "down" && [" last heard ", when(seenAt)]],
        ],
    }));
    const capabilities = agent.capabilities.length
        ? h("ul.capabilities", null, agent.capabilities.map(capability))
        : empty("agents", "None", "Its card lists none that you may see.");
    return [
        panel("Card", badges(agent), h("div.padded", null, card)),
        panel("Instances", null, table(["Instance", "Address", "Registered", "Health"], instances)),
        panel("Capabilities", null, capabilities),
    ];
}

/** @param {Capability} capability */
function capability({ name, description, tags, inputSchema, outputSchema }) {
    const schemas = Object.entries({ "Input schema": inputSchema, "Output schema": outputSchema }).map(
        ([label, schema]) =>
            schema !== undefined &&
            h("details", null, h("summary", null, label), h("pre", null, JSON.stringify(schema, null, 2))),
    );
    const chips = h(
        "ul.chips",
        { "aria-label": "Tags" },
        tags.map((tag) => h("li", null, tag)),
    );
    return h(
        "li",
        { key: name },
        h("header", null, h("h3", null, name), chips),
        h("p", null, description),
        h("div.schemas", null, schemas),
    );
}

/**
 * @param {string} subject
 * @param {Standing | null} standing
 */
function standingPanel(subject, standing) {
    /** @type {(what: object, filled?: HTMLFormElement) => Promise<void>} */
    const change = async (what, filled) => {
        const body = { subject, ...what };
        const key = JSON.stringify(body);
        if (underWay.has(key)) return;
        underWay.add(key);
        try {
            await post("set-standing", body);
            failure = undefined;
            filled?.reset();
            outdate("agents");
        } catch (thrown) {
            const error = asApiError(thrown);
            const what = error.mayPass
                ? "It is not known whether the change was made"
                : "The change was refused";
            failure = { subject, message: `${what}: ${error.message}` };
            redraw();
        }
        underWay.delete(key);
    };
    const granted = (standing?.capabilities ?? []).map((name) => {
        const click = () => change({ revoke: [name] });
        return h(
            "li",
            { key: name },
            name,
            h("button.guarded", { type: "button", "aria-label": `Revoke ${name}`, on: { click } }, "×"),
        );
    });
    const grant = form(
        "field grant",
        ({ name }, filled) => change({ grant: [name.trim()] }, filled),
        h("label", { for: "grant" }, "Granted capabilities"),
        granted.length > 0 && h("ul.chips", null, granted),
        h("input", { id: "grant", name: "name", required: true, placeholder: "Capability" }),
        h("button.guarded", null, "Grant"),
    );
    const trust = form(
        "field trust",
        ({ score }) => change({ trust: score === "" ? null : Number(score) }),
        h("label", { for: "trust" }, "Trust, from 0 to 100"),
        h("input", {
            id: "trust",
            name: "score",
            type: "number",
            min: 0,
            max: 100,
            value: `${standing?.trust ?? ""}`,
            placeholder: "Not set",
        }),
        h("button.guarded", null, "Set"),
    );
    const suspension = standing?.suspension;
    const suspend = form(
        "field suspend",
        ({ reason }, filled) =>
            change(suspension ? { suspended: false } : { suspended: true, reason }, filled),
        h("label", { for: "reason" }, "Suspension"),
        suspension
            ? h(
                  "p",
                  null,
                  badge("suspended"),
                  " ",
                  when(suspension.at),
                  suspension.by && [" by ", who(suspension.by)],
                  h("q", null, suspension.reason),
              )
            : h("input", { id: "reason", name: "reason", required: true, placeholder: "Reason" }),
        h("button.guarded", { class: !suspension && "danger" }, suspension ? "Lift suspension" : "Suspend"),
    );
    return panel(
        "Standing",
        standing?.changedBy &&
            h("small", null, "changed ", when(standing.changedAt), " by ", who(standing.changedBy)),
        h(
            "div.padded.stack",
            null,
            failure?.subject === subject && notice("bad", failure.message),
            grant,
            trust,
            suspend,
        ),
    );
}
