// Others' JSON and text, drawn so that no character can hide.

import { codePoint, h } from "./dom.js";
import { counted } from "./format.js";
import { notice } from "./parts.js";

/** Characters that cannot be seen, that pass for a space, or that reorder their neighbours. */
const HIDDEN = /([^\P{C}\n]|[^\P{Z} ]|\p{Default_Ignorable_Code_Point}|[\u2800\uFFFC\u{1D159}])/u;
/** A JSON string, and the colon after it if it is a key. */
const STRING = /("(?:[^"\\]|\\.)*":?)/;
/** So that a value of nothing else does not make a page of 20,000 elements. */
const MAX_DECORATED_CHARS = 8192;

/**
 * @param {string} json
 * @param {string} noun What a warning calls it.
 */
export function exactJson(json, noun) {
    const hidden = (json.split(HIDDEN).length - 1) / 2;
    const coloured = () =>
        json.split(STRING).map((piece, index) => {
            const kind = index % 2 === 0 ? "" : piece.endsWith(":") ? "key" : "string";
            return h("span", { class: kind }, revealed(piece));
        });
    const plain = () => json.replace(new RegExp(HIDDEN, "gu"), (character) => `‹${codePoint(character)}›`);
    return [
        h("pre.action", null, json.length <= MAX_DECORATED_CHARS ? coloured() : plain()),
        hidden > 0 &&
            notice(
                "warn",
                `This ${noun} holds ${counted(hidden, "invisible character")}, shown by code point.`,
            ),
    ];
}

/** @param {string} text */
export function revealed(text) {
    return text.split(HIDDEN).map((piece, index) => (index % 2 ? h("mark", null, codePoint(piece)) : piece));
}
