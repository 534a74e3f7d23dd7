// Names, numbers, times and addresses within the page, as text.

const numbers = new Intl.NumberFormat("en", { notation: "compact" });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const clock = new Intl.DateTimeFormat("en-GB", {
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    fractionalSecondDigits: 3,
});
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
    ["day", 86_400_000],
    ["hour", 3_600_000],
    ["minute", 60_000],
    ["second", 1000],
];

/** @type {string | undefined} */
let ownDomain;
/** @type {RegExp | undefined} */
let agentPath;

/**
 * @param {string} id Any ID of the trust domain whose names are to be short.
 * @param {string} template The path of an agent's ID, such as `/agent/{name}`.
 */
export function setNaming(id, template) {
    ownDomain = id.split("/")[2];
    const pattern = template.replaceAll(".", "\\.").replace("{name}", "(?<name>[^/]+)");
    agentPath = new RegExp(`^${pattern.replaceAll("{name}", "\\k<name>")}$`);
}

/**
 * A name from the verified ID, never from a card. No two IDs get the same one.
 * @param {string} id
 */
export function nameOf(id) {
    const [, , domain, ...path] = id.split("/");
    if (domain !== ownDomain || path.length === 0) return id;
    const whole = `/${path.join("/")}`;
    return agentPath?.exec(whole)?.[1] ?? (path.length === 1 ? whole : path.join("/"));
}

/** @param {number} number */
export function compact(number) {
    return numbers.format(number);
}

/**
 * @param {number} count
 * @param {string} one
 */
export function counted(count, one, many = `${one}s`) {
    return `${compact(count)} ${count === 1 ? one : many}`;
}

/** @param {string} time */
export function fromNow(time) {
    const ms = Date.parse(time) - Date.now();
    const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= size) ?? [];
    return unit && size && Math.abs(ms) >= 5000 ? relative.format(Math.round(ms / size), unit) : "just now";
}

/** @param {string} time */
export function timeOfDay(time) {
    const ms = Date.parse(time);
    return Number.isNaN(ms) ? time : clock.format(ms);
}

/** @param {{startedAt: string, endedAt?: string}} call */
export function spanOf({ startedAt, endedAt }) {
    const start = Date.parse(startedAt);
    return { start, end: Math.max(start, endedAt ? Date.parse(endedAt) : Date.now()) };
}

/** @param {number} ms */
export function duration(ms) {
    if (ms < 1000) return `${Math.round(ms)} ms`;
    if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
    const minutes = Math.floor(ms / 60_000);
    if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
    return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * The address of a view. It is always a fragment, whatever `query` holds.
 * @param {string} view
 * @param {Record<string, string | undefined>} [query]
 */
export function hrefOf(view, query = {}) {
    const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
    return `#/${view}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}
