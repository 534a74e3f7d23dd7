// Describes a page as plain objects and brings the document into line with them. Elements that stay are
// kept, and with them focus, scroll positions and whatever was typed. A string only ever becomes a text node.

/**
 * @typedef {object} Props
 * @property {string} [key] Tells an element from its siblings when they come and go.
 * @property {Record<string, (event: Event) => void>} [on]
 * @property {Record<string, string | number>} [vars] CSS variables, since the policy forbids `style`.
 * @typedef {Props & Record<string, unknown>} Attributes
 * @typedef {{tag: string, attributes: Attributes, children: (Spec | string)[]}} Spec
 * @typedef {Spec | string | number | false | null | undefined} Leaf
 * @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Child
 */

const SVG = "http://www.w3.org/2000/svg";
const NOT_ATTRIBUTES = new Set(["key", "on", "vars"]);
/** Characters that reorder or hide the text around them. */
const STEERING = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;

/** @type {WeakMap<Node, {slot: string, attributes: Attributes}>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, as in `span.badge.good`.
 * @param {Attributes | null} attributes
 * @param {...Child} children
 * @returns {Spec}
 */
export function h(selector, attributes, ...children) {
    const [tag, ...classes] = selector.split(".");
    const names = [...classes, attributes?.class].filter(Boolean).join(" ");
    return { tag, attributes: { ...attributes, class: names || null }, children: flatten(children) };
}

/** @param {string} character */
export function codePoint(character) {
    return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * Makes `children` the content of `parent`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function draw(parent, ...children) {
    const focused = document.activeElement;
    patchChildren(parent, flatten(children));
    // An element loses focus when it is moved.
    if (focused instanceof HTMLElement || focused instanceof SVGElement) {
        if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
    }
}

/**
 * @param {Child[]} children
 * @returns {(Spec | string)[]}
 */
function flatten(children) {
    return children.flat(3).flatMap((child) => {
        if (child === false || child === null || child === undefined || child === "") return [];
        return [typeof child === "object" ? child : inert(String(child))];
    });
}

/** @param {string} text */
function inert(text) {
    return text.replace(STEERING, (character) => `‹${codePoint(character)}›`);
}

/**
 * @param {Element} parent
 * @param {(Spec | string)[]} specs
 */
function patchChildren(parent, specs) {
    /** @type {Map<string | undefined, ChildNode>} */
    const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.slot, node]));
    /** @type {Map<string, number>} */
    const seen = new Map();
    const nodes = specs.map((spec) => {
        const kind = typeof spec === "string" ? "#text" : `${spec.tag} ${spec.attributes.key ?? ""}`;
        seen.set(kind, (seen.get(kind) ?? 0) + 1);
        const slot = `${seen.get(kind)} ${kind}`;
        const node = old.get(slot) ?? create(parent, spec);
        patch(node, slot, spec);
        return node;
    });
    const wanted = new Set(nodes);
    for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
    let next = parent.firstChild;
    for (const node of nodes) {
        if (node === next) next = node.nextSibling;
        else parent.insertBefore(node, next);
    }
}

/**
 * @param {Element} parent
 * @param {Spec | string} spec
 * @returns {ChildNode}
 */
function create(parent, spec) {
    if (typeof spec === "string") return document.createTextNode("");
    const isSvg = spec.tag === "svg" || parent.namespaceURI === SVG;
    return isSvg ? document.createElementNS(SVG, spec.tag) : document.createElement(spec.tag);
}

/**
 * @param {ChildNode} node
 * @param {string} slot
 * @param {Spec | string} spec
 */
function patch(node, slot, spec) {
    const before = drawn.get(node)?.attributes ?? {};
    drawn.set(node, { slot, attributes: typeof spec === "string" ? {} : spec.attributes });
    if (typeof spec === "string") {
        if (node.textContent !== spec) node.textContent = spec;
    } else if (node instanceof HTMLElement || node instanceof SVGElement) {
        patchAttributes(node, before, spec.attributes);
        patchChildren(node, spec.children);
    }
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Attributes} before
 * @param {Attributes} after
 */
function patchAttributes(element, before, after) {
    for (const name of Object.keys({ ...before, ...after })) {
        const value = after[name];
        if (NOT_ATTRIBUTES.has(name) || value === before[name]) continue;
        if (value === false || value === null || value === undefined) element.removeAttribute(name);
        else element.setAttribute(name, value === true ? "" : inert(String(value)));
        // Once a field has been typed in, the attribute no longer shows.
        if (name === "value" && "value" in element && element.value !== value) element.value = value ?? "";
    }
    for (const [name, value] of Object.entries(after.vars ?? {})) {
        element.style.setProperty(`--${name}`, String(value));
    }
    for (const type of Object.keys(after.on ?? {})) element.addEventListener(type, dispatch);
}

/** @param {Event} event */
function dispatch(event) {
    if (event.currentTarget instanceof Node)
        drawn.get(event.currentTarget)?.attributes.on?.[event.type]?.(event);
}
