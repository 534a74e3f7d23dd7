// Talks to the console's server.

/** @import {Answers} from "./wire.js" */

export const TOKEN_KEY = "weave-token";

/**
 * Set once the server no longer knows us, whichever request has found that out.
 * @type {{refusal?: ApiError}}
 */
export const access = {};

export class ApiError extends Error {
    /**
     * @param {number} status Zero if the console itself did not answer.
     * @param {string} message
     * @param {string[]} [issuers] Where a gateway lets a person sign in.
     */
    constructor(status, message, issuers) {
        super(message);
        this.status = status;
        this.issuers = issuers;
    }

    /** Whether asking again may help. A denial is not repeated, since each one is audited. */
    get mayPass() {
        return this.status === 0 || this.status === 429 || this.status >= 500;
    }
}

/**
 * Moves the token out of the address bar, and says whether it was there. Session storage is this tab's and
 * this port's alone.
 */
export function takeToken() {
    const token = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
    if (!token) return false;
    sessionStorage.setItem(TOKEN_KEY, token);
    history.replaceState(null, "", "#/");
    return true;
}

/**
 * @template {keyof Answers} Route
 * @param {Route} route
 * @param {object | null} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Route]>}
 */
export async function post(route, body, signal) {
    const headers = {
        authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY) ?? ""}`,
        "content-type": "application/json",
    };
    const init = { method: "POST", headers, body: JSON.stringify(body), signal };
    const response = await fetch(`api/${route}`, init).catch(() => {
        throw new ApiError(0, "the console does not answer");
    });
    const answer = await response.json().catch(() => null);
    if (response.ok && answer !== null) return answer;
    const error = new ApiError(
        response.ok ? 0 : response.status,
        answer?.error ?? "the console's answer was cut off",
        answer?.issuers,
    );
    if (error.status === 401) access.refusal = error;
    throw error;
}

/** @param {unknown} error */
export function asApiError(error) {
    return error instanceof ApiError ? error : new ApiError(0, String(error));
}
