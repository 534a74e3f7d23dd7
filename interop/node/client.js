// Usage: client.js URL BINDING. Calls an agent through the official SDK, over plain HTTP.
//
// Commands and reports are those of `interop/python/a2a_client.py`.

import { argv, stdin } from "node:process";
import { createInterface } from "node:readline";

import {
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    StreamResponse,
    Task,
} from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { A2AError, toJsonRpcError } from "@a2a-js/sdk/errors";

/**
 * @param {import("@a2a-js/sdk/client").Client} client
 * @param {{method: string, params: unknown}} command
 * @returns {Promise<unknown[]>}
 */
async function call(client, { method, params }) {
    switch (method) {
        case "SendMessage": {
            const reply = await client.sendMessage(SendMessageRequest.fromJSON(params));
            return ["messageId" in reply ? { message: Message.toJSON(reply) } : { task: Task.toJSON(reply) }];
        }
        case "SendStreamingMessage": {
            const events = [];
            for await (const event of client.sendMessageStream(SendMessageRequest.fromJSON(params))) {
                events.push(StreamResponse.toJSON(event));
            }
            return events;
        }
        case "GetTask":
            return [Task.toJSON(await client.getTask(GetTaskRequest.fromJSON(params)))];
        case "CancelTask":
            return [Task.toJSON(await client.cancelTask(CancelTaskRequest.fromJSON(params)))];
        default:
            throw new Error(`unknown method ${method}`);
    }
}

const [url, binding] = argv.slice(2);
const transports = [new JsonRpcTransportFactory(), new RestTransportFactory(), new GrpcTransportFactory()];
const factory = new ClientFactory({ transports: transports.filter((each) => each.protocolName === binding) });
const client = await factory.createFromUrl(url);

for await (const line of createInterface({ input: stdin })) {
    try {
        console.log(JSON.stringify({ results: await call(client, JSON.parse(line)) }));
    } catch (error) {
        if (!(error instanceof A2AError)) throw error;
        console.log(JSON.stringify({ error: toJsonRpcError(error) }));
    }
}
