// Lays a call graph out in columns, callers to the left of their callees. The result depends only on who
// calls whom, so the picture stands still while the counts change.

/**
 * @typedef {{from: string, to: string}} Link
 * @typedef {object} Place A node, or a lane in which one node's lines cross a column.
 * @property {string} id
 * @property {boolean} isLane
 * @property {number} column
 * @property {number} y
 * @property {Set<Place>} left
 * @property {Set<Place>} right
 */

const LANE_HEIGHT = 14;
const SWEEPS = 6;

/**
 * @param {Link[]} links
 * @param {number} rowHeight
 * @returns {{nodes: Map<string, Place>, routes: Place[][], columns: number, height: number}} Each link's
 * route is the places that it passes, from its caller to its callee.
 */
export function layOut(links, rowHeight) {
    const nodes = inColumns(links);
    /** @type {Map<string, Place>} */
    const lanes = new Map();
    const routes = links.map(({ from, to }) => {
        const ends = [from, to].flatMap((id) => nodes.get(id) ?? []);
        if (from === to) return ends.slice(1);
        const isBackward = ends[0].column > ends[1].column;
        const [first, last] = isBackward ? ends.toReversed() : ends;
        const route = [first];
        for (let column = first.column + 1; column < last.column; column++) {
            const id = `${first.id} ${column}`;
            const lane = lanes.get(id) ?? place(id, column, true);
            lanes.set(id, lane);
            route.push(lane);
        }
        route.push(last);
        for (const [index, right] of route.slice(1).entries()) {
            route[index].right.add(right);
            right.left.add(route[index]);
        }
        return isBackward ? route.toReversed() : route;
    });

    /** @type {Place[][]} */
    const columns = [];
    for (const each of [...nodes.values(), ...lanes.values()].sort((a, b) => (a.id < b.id ? -1 : 1))) {
        columns[each.column] ??= [];
        columns[each.column].push(each);
    }
    return { nodes, routes, columns: columns.length, height: inRows(columns, rowHeight) };
}

/**
 * @param {string} id
 * @param {number} column
 * @returns {Place}
 */
function place(id, column, isLane = false) {
    return { id, isLane, column, y: 0, left: new Set(), right: new Set() };
}

/**
 * Puts each node one column past its furthest caller, leaving out the links that close a circle.
 * @param {Link[]} links
 */
function inColumns(links) {
    const ids = [...new Set(links.flatMap(({ from, to }) => [from, to]))].sort();
    const called = new Set(links.filter(({ from, to }) => from !== to).map(({ to }) => to));
    const callees = (/** @type {string} */ id) =>
        links.flatMap(({ from, to }) => (from === id ? [to] : [])).sort();

    /** @type {string[]} */
    const callersFirst = [];
    const visited = new Set();
    const visit = (/** @type {string} */ id) => {
        if (visited.has(id)) return;
        visited.add(id);
        callees(id).forEach(visit);
        callersFirst.unshift(id);
    };
    [...ids.filter((id) => !called.has(id)), ...ids].forEach(visit);

    /** @type {Map<string, Place>} */
    const nodes = new Map();
    for (const id of callersFirst) {
        const past = links.map(({ from, to }) => (to === id ? (nodes.get(from)?.column ?? -1) + 1 : 0));
        nodes.set(id, place(id, Math.max(0, ...past)));
    }
    return nodes;
}

/**
 * Orders each column by where its neighbours are, so that few lines cross, and gives the height of all.
 * @param {Place[][]} columns
 * @param {number} rowHeight
 */
function inRows(columns, rowHeight) {
    const size = (/** @type {Place} */ each) => (each.isLane ? LANE_HEIGHT : rowHeight);
    const total = (/** @type {Place[]} */ column) => column.reduce((sum, each) => sum + size(each), 0);
    const height = Math.max(0, ...columns.map(total));

    const stack = (/** @type {Place[]} */ column) => {
        const air = Math.min((height - total(column)) / column.length, rowHeight * 1.5);
        let top = (height - total(column) - air * column.length) / 2;
        for (const each of column) {
            each.y = top + (size(each) + air) / 2;
            top += size(each) + air;
        }
    };
    columns.forEach(stack);
    for (let sweep = SWEEPS; sweep > 0; sweep--) {
        const side = sweep % 2 ? "left" : "right";
        const pull = (/** @type {Place} */ each) =>
            each[side].size ? [...each[side]].reduce((sum, { y }) => sum + y, 0) / each[side].size : each.y;
        for (const column of side === "left" ? columns : columns.toReversed()) {
            stack(column.sort((a, b) => pull(a) - pull(b)));
        }
    }
    return height;
}
