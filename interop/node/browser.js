// Usage: browser.js CHROMIUM. Uses a page on loopback as a person would, and reports what is on it.
//
// Each command is a JSON object with `do`, and with `at`, a Playwright selector, where it needs one. A command
// waits for its element. Each report has `result` or `error`.

import { argv, stdin } from "node:process";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const PATIENCE_MS = 60_000;

const browser = await chromium.launch({
    executablePath: argv[2],
    // No name resolves, so nothing that the browser does of its own accord leaves the machine.
    args: [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
    ],
});
const context = await browser.newContext({ viewport: { width: 1280, height: 900 } });
context.setDefaultTimeout(PATIENCE_MS);

/**
 * What a sound page never does.
 * @type {string[]}
 */
const mishaps = [];
context.on("weberror", (error) => mishaps.push(`uncaught: ${error.error().message}`));
context.on("dialog", (dialog) => {
    mishaps.push(`dialog: ${dialog.message()}`);
    dialog.dismiss();
});
context.on("console", (message) => {
    // The page shows these itself.
    const isFailedRequest = message.text().startsWith("Failed to load resource");
    if (message.type() === "error" && !isFailedRequest) mishaps.push(`logged: ${message.text()}`);
});
context.on("response", (response) => {
    if (response.status() >= 400 && !response.url().includes("/api/"))
        mishaps.push(`missing: ${response.url()}`);
});
await context.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => {
        mishaps.push(`reached for: ${route.request().url()}`);
        return route.abort();
    },
);
let page = await context.newPage();

/**
 * The text of whatever reaches past the side of its card, other than in a part that scrolls or is cut on purpose.
 * @param {Element[]} cards
 */
function overflowing(cards) {
    return cards.flatMap((card) => {
        const { left, right } = card.getBoundingClientRect();
        const isOutside = (/** @type {DOMRect} */ box) => box.left < left - 1 || box.right > right + 1;
        const parts = [...card.querySelectorAll(":not(.scroll *, .canvas *, .unseen)")];
        return parts
            .filter((part) => [...part.getClientRects()].some(isOutside))
            .map((part) => part.textContent);
    });
}

/**
 * The slowest double click that does harm: the second half comes once the page has answered the first.
 * @param {import("playwright-core").Locator} element
 */
async function clickTwice(element) {
    await element.hover();
    const [node, label] = [await element.elementHandle(), await element.textContent()];
    await element.click();
    await page.waitForFunction(({ node, label }) => !node?.isConnected || node.textContent !== label, {
        node,
        label,
    });
    await page.mouse.down();
    await page.mouse.up();
}

/** @param {{do: string, at?: string, with?: string}} command */
async function perform({ do: verb, at = "body", with: value = "" }) {
    const element = page.locator(at).first();
    switch (verb) {
        case "open":
            return void (await page.goto(value));
        case "click":
            return element.click();
        case "click twice":
            return clickTwice(element);
        case "click into a tab":
            [page] = await Promise.all([context.waitForEvent("page"), element.click({ button: "middle" })]);
            return page.bringToFront();
        case "open a tab":
            page = await context.newPage();
            return void (await page.goto(value));
        case "resize":
            return page.setViewportSize({ width: Number(value), height: 900 });
        case "choose":
            return void (await element.selectOption({ label: value }));
        case "overflowing":
            return page.locator(at).evaluateAll(overflowing);
        case "reload":
            return void (await page.reload());
        case "back":
            return void (await page.goBack());
        case "value":
            return element.inputValue();
        case "fill":
            return element.fill(value);
        case "press":
            return element.press(value);
        case "read":
            await element.waitFor();
            return element.innerText().catch(() => element.textContent());
        case "count":
            return page.locator(at).count();
        case "address":
            return page.url();
        case "close":
            await browser.close();
            return mishaps;
        default:
            throw new Error(`unknown command ${verb}`);
    }
}

for await (const line of createInterface({ input: stdin })) {
    try {
        console.log(JSON.stringify({ result: (await perform(JSON.parse(line))) ?? null }));
    } catch (error) {
        const shown = await page.innerText("body").catch(String);
        console.log(JSON.stringify({ error: String(error), shown, mishaps }));
    }
}
await browser.close();
