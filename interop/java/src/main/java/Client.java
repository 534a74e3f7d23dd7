import static io.a2a.util.Utils.OBJECT_MAPPER;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.a2a.client.http.A2ACardResolver;
import io.a2a.client.transport.jsonrpc.JSONRPCTransport;
import io.a2a.spec.A2AClientException;
import io.a2a.spec.JSONRPCError;
import io.a2a.spec.Message;
import io.a2a.spec.MessageSendConfiguration;
import io.a2a.spec.MessageSendParams;
import io.a2a.spec.StreamingEventKind;
import io.a2a.spec.TaskIdParams;
import io.a2a.spec.TaskQueryParams;
import io.a2a.spec.TaskStatusUpdateEvent;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;

/**
 * Usage: Client URL BINDING. Calls an agent over plain HTTP, in A2A 0.3.
 *
 * <p>Commands and reports are those of the Python client, in A2A 1.0's spelling, so that the same assertions apply.
 */
public final class Client {
    private static final Map<String, String> WRAPPERS = Map.of(
            "task", "task", "message", "message", "status-update", "statusUpdate", "artifact-update", "artifactUpdate");

    /** By default the SDK asks for none. */
    private static final int WHOLE_HISTORY = 1000;

    private Client() {}

    public static void main(String[] arguments) throws Exception {
        var transport = new JSONRPCTransport(new A2ACardResolver(arguments[0]).getAgentCard());
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var reports = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            JsonNode command = OBJECT_MAPPER.readTree(line);
            Map<String, Object> report;
            try {
                report = Map.of("results", call(transport, command.get("method").asText(), command.get("params")));
            } catch (A2AClientException failure) {
                if (!(failure.getCause() instanceof JSONRPCError error)) {
                    throw failure;
                }
                report = Map.of("error", Map.of("code", error.getCode(), "message", error.getMessage()));
            }
            reports.println(OBJECT_MAPPER.writeValueAsString(report));
        }
    }

    private static List<Object> call(JSONRPCTransport transport, String method, JsonNode params) throws Exception {
        String id = params.path("id").asText();
        return switch (method) {
            case "SendMessage" -> List.of(wrapped(transport.sendMessage(send(params), null)));
            case "SendStreamingMessage" -> stream(transport, send(params));
            case "GetTask" -> List.of(respelled(transport.getTask(new TaskQueryParams(id, WHOLE_HISTORY), null)));
            case "CancelTask" -> List.of(respelled(transport.cancelTask(new TaskIdParams(id), null)));
            default -> throw new IllegalArgumentException("unknown method " + method);
        };
    }

    private static List<Object> stream(JSONRPCTransport transport, MessageSendParams send) throws Exception {
        var events = new CopyOnWriteArrayList<Object>();
        var end = new CompletableFuture<List<Object>>();
        Consumer<StreamingEventKind> onEvent = event -> {
            events.add(wrapped(event));
            if (event instanceof TaskStatusUpdateEvent update && update.isFinal()) {
                end.complete(events);
            }
        };
        Consumer<Throwable> onEnd = error -> end.completeExceptionally(new IllegalStateException("cut short", error));
        transport.sendMessageStreaming(send, onEvent, onEnd, null);
        return end.get();
    }

    private static MessageSendParams send(JsonNode params) throws Exception {
        ObjectNode message = ((ObjectNode) params.get("message")).put("role", "user").put("kind", "message");
        message.get("parts").forEach(part -> ((ObjectNode) part).put("kind", part.has("text") ? "text" : "data"));
        boolean isBlocking = !params.path("configuration").path("returnImmediately").asBoolean();
        var configuration = new MessageSendConfiguration(null, null, null, isBlocking);
        return new MessageSendParams(OBJECT_MAPPER.treeToValue(message, Message.class), configuration, null);
    }

    private static Object wrapped(Object event) {
        JsonNode members = respelled(event);
        return Map.of(WRAPPERS.get(members.get("kind").asText()), members);
    }

    private static JsonNode respelled(Object item) {
        JsonNode members = OBJECT_MAPPER.valueToTree(item);
        if (members.get("status") instanceof ObjectNode status) {
            String state = status.get("state").asText().toUpperCase(Locale.ROOT).replace('-', '_');
            status.put("state", "TASK_STATE_" + state);
        }
        return members;
    }
}
