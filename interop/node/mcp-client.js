// Usage: mcp-client.js MODE URL TOKEN, or MODE URL ISSUER CLIENT_ID. The official MCP client, over HTTP.
//
// It takes the commands of python/tools/http_client.py. In the mode `tasks` it reports a task as soon as it has
// one, and then follows it to its result.

import { once } from "node:events";
import { createServer } from "node:http";
import { argv, exit, stdin } from "node:process";
import { createInterface } from "node:readline";

import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

/** @import { OAuthClientProvider, OAuthDiscoveryState, StoredOAuthTokens } from "@modelcontextprotocol/client" */

const [mode, url, tokenOrIssuer, clientId] = argv.slice(2);

/** @type {{ answers: string[], questions: string[], notes: string[] }} */
let call = { answers: [], questions: [], notes: [] };

/** @param {object} members */
function report(members) {
    console.log(JSON.stringify(members));
}

/** @param {ConstructorParameters<typeof StreamableHTTPClientTransport>[1]} options */
function prepare(options) {
    const tasks = new TasksClientExtension();
    const client = new Client(
        { name: "test", version: "1" },
        {
            capabilities: { elicitation: { form: {} } },
            versionNegotiation: { mode: mode === "legacy" ? "legacy" : "auto" },
            extensions: mode === "tasks" ? [tasks] : [],
        },
    );
    client.setRequestHandler("elicitation/create", ({ params }) => {
        call.questions.push(params.message);
        return { action: "accept", content: { answer: call.answers.shift() ?? "" } };
    });
    return { client, tasks, transport: new StreamableHTTPClientTransport(new URL(url), options) };
}

/** Lets the client find out how to sign in, and gives it the code that the browser brings back. */
async function signIn() {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    const redirectUrl = `http://127.0.0.1:${port}/callback`;
    /** @type {{ tokens?: StoredOAuthTokens, verifier: string, discovered?: OAuthDiscoveryState }} */
    const kept = { verifier: "" };
    /** @type {OAuthClientProvider} */
    const authProvider = {
        redirectUrl,
        clientMetadata: { redirect_uris: [redirectUrl] },
        clientInformation: () => ({ client_id: clientId, issuer: tokenOrIssuer }),
        redirectToAuthorization: (page) => report({ sign_in: page }),
        tokens: () => kept.tokens,
        saveTokens: (tokens) => void Object.assign(kept, { tokens }),
        codeVerifier: () => kept.verifier,
        saveCodeVerifier: (verifier) => void Object.assign(kept, { verifier }),
        discoveryState: () => kept.discovered,
        saveDiscoveryState: (discovered) => void Object.assign(kept, { discovered }),
    };
    const returned = once(server, "request");
    const { client, transport } = prepare({ authProvider });
    await client.connect(transport).catch((error) => {
        if (!(error instanceof UnauthorizedError)) throw error;
    });
    const [request, response] = await returned;
    response.end();
    await transport.finishAuth(new URL(request.url, redirectUrl).searchParams);
    return { authProvider };
}

const { client, tasks, transport } = prepare(
    clientId ? await signIn() : { requestInit: { headers: { Authorization: `Bearer ${tokenOrIssuer}` } } },
);
await client.connect(transport);
const { tools } = await client.listTools();
report({ version: client.getNegotiatedProtocolVersion(), tools: tools.map((tool) => tool.name).sort() });

/** @param {{ name: string, arguments: Record<string, unknown> }} params */
async function callTool(params) {
    if (mode !== "tasks") {
        return client.callTool(params, { onprogress: ({ message }) => message && call.notes.push(message) });
    }
    const outcome = await tasks.callTool(params);
    if (outcome.kind === "result") return outcome.result;
    report(outcome.task);
    return tasks.waitFor(outcome.task.taskId);
}

for await (const line of createInterface({ input: stdin })) {
    const { answers = [], ...params } = JSON.parse(line);
    call = { answers, questions: [], notes: [] };
    try {
        report({ ...(await callTool(params)), ...call });
    } catch (error) {
        report({ refused: String(error) });
    }
}
exit();
