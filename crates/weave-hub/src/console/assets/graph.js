// The picture of who calls whom.

import { h } from "./dom.js";
import { compact, counted, hrefOf, nameOf } from "./format.js";
import { layOut } from "./layout.js";

/**
 * @import {Agent, Edge} from "./wire.js"
 * @typedef {{x: number, y: number}} Point
 */

const MAX_EDGES = 60;
const NODE = { width: 164, height: 48 };
const COLUMN = 310;
const ROW = 78;
const MARGIN = { x: 8, y: 24 };
const MAX_NAME = 16;
const ARROW = 7;
const PILL_GAP = 2;

/**
 * The edges that fit a picture: first those with denials, then the busiest.
 * @param {Edge[]} edges
 */
export function mostTelling(edges) {
    const ranked = edges.toSorted((a, b) => Math.sign(b.denials) - Math.sign(a.denials) || b.calls - a.calls);
    const kept = new Set(ranked.slice(0, MAX_EDGES));
    return edges.filter((edge) => kept.has(edge));
}

/** @param {Edge} edge */
function describe({ caller, callee, calls, failures, denials }) {
    const counts = `${counted(calls, "call")}, ${failures} failed, ${denials} denied`;
    return `${nameOf(caller)} to ${nameOf(callee)}: ${counts}`;
}

/**
 * @param {Edge[]} edges
 * @param {Map<string, Agent | null>} agents What is known of the nodes. Null is for one that is not registered.
 * @param {string[]} waiting The agents that wait for approval.
 */
export function graph(edges, agents, waiting) {
    const links = edges.map(({ caller, callee }) => ({ from: caller, to: callee }));
    const { nodes, routes, columns, height } = layOut(links, ROW);
    const width = (columns - 1) * COLUMN + NODE.width + 2 * MARGIN.x;
    const courses = routes.map(course);
    const size = { viewBox: `${-MARGIN.x} ${-MARGIN.y} ${width} ${height + 2 * MARGIN.y}`, vars: { width } };
    const picture = h(
        "svg.graph",
        { ...size, role: "group", "aria-label": "Who calls whom" },
        edges.map((edge, index) => line(edge, courses[index])),
        [...nodes.values()].map((place) => node(place, agents.get(place.id), waiting.includes(place.id))),
        edges.flatMap((edge, index) => label(edge, courses[index].middle)),
    );
    return h("div.canvas", null, picture);
}

/**
 * The path of a line, where it ends and which way it then points, and a place for its label.
 * @param {{column: number, y: number}[]} route
 */
function course(route) {
    const [first, last] = [route[0], route[route.length - 1]];
    if (route.length === 1) {
        const [x, y] = [first.column * COLUMN + NODE.width - 36, first.y - NODE.height / 2];
        const path = `M${x - 22} ${y}c0 -24 44 -24 44 ${-ARROW}`;
        return { path, tip: { x: x + 22, y }, angle: 90, middle: { x: x - 44, y: y - 14 } };
    }
    // A line that goes back runs lower, so that two agents that call each other have two lines.
    const isBack = last.column < first.column;
    const side = (/** @type {{column: number, y: number}} */ place, /** @type {boolean} */ isExit) => ({
        x: place.column * COLUMN + (isExit === isBack ? 0 : NODE.width),
        y: place.y + (isBack ? 20 : 0),
    });
    const hops = route.slice(1).map((place, index) => [side(route[index], true), side(place, false)]);
    const path = hops.map(([from, to], index) => {
        const [bend, short] = [(from.x + to.x) / 2, index === hops.length - 1 ? ARROW : 0];
        const end = `${to.x + (isBack ? short : -short)} ${to.y}`;
        return `${index ? "L" : "M"}${from.x} ${from.y}C${bend} ${from.y} ${bend} ${to.y} ${end}`;
    });
    // Lanes are shared, so only the hop at the right-hand end is this line's own.
    const [from, to] = hops[isBack ? 0 : hops.length - 1];
    const middle = { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 };
    return { path: path.join(""), tip: side(last, false), angle: isBack ? 180 : 0, middle };
}

/**
 * @param {Edge} edge
 * @param {{path: string, tip: Point, angle: number}} course
 */
function line(edge, { path, tip, angle }) {
    const weight = (1.4 + Math.min(2, Math.log10(1 + edge.calls) * 0.6)).toFixed(1);
    const transform = `translate(${tip.x} ${tip.y}) rotate(${angle})`;
    return h(
        "g.edge",
        { key: `${edge.caller} ${edge.callee}`, class: edge.denials > 0 && "denied", vars: { weight } },
        h("path.line", { d: path }),
        h("path.tip", { d: `M0 0l${-ARROW - 1} -4.5v9z`, transform }),
    );
}

/**
 * The count of calls, and beside it that of denials. Each leads to its own list.
 * @param {Edge} edge
 * @param {Point} at
 */
function label(edge, at) {
    const { caller, callee, calls, denials } = edge;
    const pills = [{ tone: "", text: compact(calls), href: hrefOf("runs", { caller, callee }) }];
    if (denials) {
        const href = hrefOf("decisions", { caller, callee, outcome: "denied" });
        pills.push({ tone: "denied", text: `${compact(denials)} denied`, href });
    }
    const widths = pills.map(({ text }) => 16 + text.length * 6.4);
    const left = at.x - (widths[0] + (denials ? PILL_GAP + widths[1] : 0)) / 2;
    return pills.map(({ tone, text, href }, index) => {
        const width = widths[index];
        const middle = left + index * (widths[0] + PILL_GAP) + width / 2;
        return h(
            "a.count",
            {
                key: `${caller} ${callee} ${tone}`,
                class: tone,
                href,
                transform: `translate(${middle} ${at.y})`,
                "aria-label": `${describe(edge)}. Show the ${tone ? "denials" : "runs"}`,
            },
            h("title", null, describe(edge)),
            h("rect", { x: -width / 2, y: -10, width, height: 20, rx: 10 }),
            h("text", { y: 4 }, text),
        );
    });
}

/**
 * @param {{id: string, column: number, y: number}} place
 * @param {Agent | null | undefined} agent
 * @param {boolean} isWaiting
 */
function node({ id, column, y }, agent, isWaiting) {
    const name = nameOf(id);
    const short = name.length > MAX_NAME ? `${name.slice(0, 7)}…${name.slice(8 - MAX_NAME)}` : name;
    const [tone, note] = condition(agent, isWaiting);
    const transform = `translate(${column * COLUMN} ${y - NODE.height / 2})`;
    return h(
        "a.node",
        { key: id, class: tone, href: hrefOf("agent", { id }), transform, "aria-label": `${name}, ${note}` },
        h("title", null, id),
        h("rect", { ...NODE, rx: 10 }),
        h("circle", { cx: 18, cy: NODE.height / 2, r: 4.5 }),
        h("text.name", { x: 32, y: 21 }, short),
        h("text.note", { x: 32, y: 37 }, note),
    );
}

/**
 * @param {Agent | null | undefined} agent
 * @param {boolean} isWaiting
 */
function condition(agent, isWaiting) {
    if (agent?.standing?.suspension) return ["bad", "suspended"];
    if (agent?.health === "down") return ["bad", "down"];
    if (isWaiting) return ["warn", "awaits approval"];
    if (!agent) return ["plain", agent === null ? "not registered" : "state unknown"];
    if (agent.health === "degraded") return ["warn", "degraded"];
    return ["good", counted(agent.capabilities.length, "capability", "capabilities")];
}
