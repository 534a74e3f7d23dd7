// Feedback that is typed and not yet sent. This tab keeps it through going back, a reload and a new sign-in.

const STORAGE_KEY = "weave-drafts";
const MAX_DRAFTS = 50;

/**
 * The latest comes last.
 * @type {Map<string, string>}
 */
const drafts = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));

/** @param {string} key */
export function draft(key) {
    return drafts.get(key) ?? "";
}

/**
 * @param {string} key
 * @param {string} text Empty to forget the draft.
 */
export function keepDraft(key, text) {
    drafts.delete(key);
    if (text) drafts.set(key, text);
    for (const oldest of [...drafts.keys()].slice(0, -MAX_DRAFTS)) drafts.delete(oldest);
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...drafts]));
}
