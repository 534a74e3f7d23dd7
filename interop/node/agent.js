// Usage: agent.js BINDING [CERTIFICATE KEY CA]. An agent on the official SDK.
//
// Its skills and its report are those of `interop/python/a2a_agent.py`.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import * as http from "node:http";
import * as https from "node:https";
import { argv } from "node:process";

import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

// Not the root, so that a client has to take the path from the card.
const PATH = "/node/a2a";

/** @type {Map<string, () => void>} */
const waiting = new Map();

/** @type {import("@a2a-js/sdk/server").AgentExecutor} */
const executor = {
    async execute({ taskId, contextId, task, userMessage }, bus) {
        /** @type {(state: string, message?: object) => void} */
        const setState = (state, message) => {
            const status = { state: `TASK_STATE_${state}`, message };
            bus.publish(
                AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })),
            );
        };
        /** @type {(text: string, chunk?: object) => void} */
        const write = (text, chunk) => {
            const update = {
                taskId,
                contextId,
                artifact: { artifactId: "word", parts: [{ text }] },
                ...chunk,
            };
            bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(update)));
        };
        const fresh = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
        bus.publish(AgentEvent.task(task ?? { ...fresh, history: [userMessage] }));
        setState("WORKING");

        const skill = (task?.history[0] ?? userMessage).metadata?.skillId;
        const text = String(userMessage.parts[0].content?.value);
        if (skill === "shout") {
            write(text.toUpperCase());
        } else if (skill === "spell") {
            [...text].forEach((character, index, all) => {
                write(character, { append: index > 0, lastChunk: index === all.length - 1 });
            });
        } else if (skill === "greet" && !task) {
            const parts = [{ text: "Who is there?" }];
            return setState("INPUT_REQUIRED", { messageId: randomUUID(), role: "ROLE_AGENT", parts });
        } else if (skill === "greet") {
            write(`Hello, ${text}`);
        } else if (skill === "wait") {
            await new Promise((resolve) => waiting.set(taskId, () => resolve(undefined)));
            return setState("CANCELED");
        } else {
            throw new Error(`unknown skill ${skill}`);
        }
        setState("COMPLETED");
    },
    async cancelTask(taskId) {
        waiting.get(taskId)?.();
    },
};

const [binding, ...files] = argv.slice(2);
const [cert, key, ca] = files.map((file) => readFileSync(file));
const app = express();
const server = cert ? https.createServer({ cert, key, ca, requestCert: true }, app) : http.createServer(app);
await once(server.listen(0, "127.0.0.1"), "listening");
const address = `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;

const url = `${cert ? "https" : "http"}://${address}${PATH}`;
const card = AgentCard.fromJSON({
    name: "node",
    description: "An agent on the official JavaScript SDK",
    version: "1.0.0",
    supportedInterfaces: [{ url, protocolBinding: binding, protocolVersion: "1.0" }],
    capabilities: { streaming: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: ["shout", "spell", "greet", "wait"].map((id) => ({
        id,
        name: id,
        description: id,
        tags: ["test"],
    })),
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const serve = binding === "JSONRPC" ? jsonRpcHandler : restHandler;
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.use(PATH, serve({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
console.log(JSON.stringify({ address }));
