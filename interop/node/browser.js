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
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
page.setDefaultTimeout(PATIENCE_MS);

/**
 * What a sound page never does.
 * @type {string[]}
 */
const mishaps = [];
page.on("pageerror", (error) => mishaps.push(`uncaught: ${error.message}`));
page.on("dialog", (dialog) => {
    mishaps.push(`dialog: ${dialog.message()}`);
    dialog.dismiss();
});
page.on("console", (message) => {
    // The page shows these itself.
    const isFailedRequest = message.text().startsWith("Failed to load resource");
    if (message.type() === "error" && !isFailedRequest) mishaps.push(`logged: ${message.text()}`);
});
page.on("response", (response) => {
    if (!response.ok() && !response.url().includes("/api/")) mishaps.push(`missing: ${response.url()}`);
});
await page.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => {
        mishaps.push(`reached for: ${route.request().url()}`);
        return route.abort();
    },
);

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
        case "reload":
            return void (await page.reload());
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
