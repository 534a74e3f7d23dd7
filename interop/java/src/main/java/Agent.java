import static io.a2a.util.Utils.OBJECT_MAPPER;

import com.fasterxml.jackson.databind.JsonNode;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.a2a.server.ServerCallContext;
import io.a2a.server.auth.UnauthenticatedUser;
import io.a2a.server.events.InMemoryQueueManager;
import io.a2a.server.requesthandlers.DefaultRequestHandler;
import io.a2a.server.tasks.InMemoryTaskStore;
import io.a2a.spec.AgentCapabilities;
import io.a2a.spec.AgentCard;
import io.a2a.spec.AgentSkill;
import io.a2a.spec.CancelTaskRequest;
import io.a2a.spec.GetTaskRequest;
import io.a2a.spec.SendMessageRequest;
import io.a2a.spec.SendStreamingMessageRequest;
import io.a2a.spec.TaskResubscriptionRequest;
import io.a2a.transport.jsonrpc.handler.JSONRPCHandler;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Executors;
import java.util.concurrent.Flow;

/** Serves {@link Skills} through the SDK's JSON-RPC handler, in plain HTTP for a sidecar. */
public final class Agent {
    /** Not the root, so that a client has to take the path from the card. */
    private static final String PATH = "/java/a2a";

    private Agent() {}

    public static void main(String[] arguments) throws IOException {
        // The handler looks for a transport that a framework has registered.
        System.setProperty("io.a2a.transport.jsonrpc.skipValidation", "true");
        var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        String address = "127.0.0.1:" + server.getAddress().getPort();
        AgentCard card = card("http://" + address + PATH);
        var threads = Executors.newCachedThreadPool();
        var store = new InMemoryTaskStore();
        var tasks = DefaultRequestHandler.create(
                new Skills(), store, new InMemoryQueueManager(store), null, task -> {}, threads);
        var handler = new JSONRPCHandler(card, tasks, threads);

        server.createContext("/.well-known/agent-card.json", exchange -> reply(exchange, card));
        server.createContext(PATH, exchange -> serve(exchange, handler));
        server.setExecutor(threads);
        server.start();
        System.out.println(OBJECT_MAPPER.createObjectNode().put("address", address));
    }

    private static AgentCard card(String url) {
        var skills = Skills.NAMES.stream()
                .map(name -> new AgentSkill.Builder().id(name).name(name).description(name).tags(List.of()).build());
        return new AgentCard.Builder()
                .name("java")
                .description("An agent on the official Java SDK")
                .version("1.0.0")
                .url(url)
                .capabilities(new AgentCapabilities.Builder().streaming(true).build())
                .defaultInputModes(List.of("text/plain"))
                .defaultOutputModes(List.of("text/plain"))
                .skills(skills.toList())
                .build();
    }

    private static void serve(HttpExchange exchange, JSONRPCHandler handler) throws IOException {
        JsonNode body = OBJECT_MAPPER.readTree(exchange.getRequestBody());
        var call = new ServerCallContext(UnauthenticatedUser.INSTANCE, new HashMap<>(), Set.of());
        switch (body.get("method").asText()) {
            case "message/send" -> reply(exchange, handler.onMessageSend(as(body, SendMessageRequest.class), call));
            case "tasks/get" -> reply(exchange, handler.onGetTask(as(body, GetTaskRequest.class), call));
            case "tasks/cancel" -> reply(exchange, handler.onCancelTask(as(body, CancelTaskRequest.class), call));
            case "message/stream" ->
                stream(exchange, handler.onMessageSendStream(as(body, SendStreamingMessageRequest.class), call));
            case "tasks/resubscribe" ->
                stream(exchange, handler.onResubscribeToTask(as(body, TaskResubscriptionRequest.class), call));
            default -> exchange.sendResponseHeaders(404, -1);
        }
    }

    private static <T> T as(JsonNode body, Class<T> type) throws IOException {
        return OBJECT_MAPPER.treeToValue(body, type);
    }

    private static void reply(HttpExchange exchange, Object body) throws IOException {
        exchange.getResponseHeaders().set("content-type", "application/json");
        exchange.sendResponseHeaders(200, 0);
        OBJECT_MAPPER.writeValue(exchange.getResponseBody(), body);
        exchange.close();
    }

    private static void stream(HttpExchange exchange, Flow.Publisher<?> events) throws IOException {
        exchange.getResponseHeaders().set("content-type", "text/event-stream");
        exchange.sendResponseHeaders(200, 0);
        events.subscribe(new Flow.Subscriber<Object>() {
            @Override
            public void onSubscribe(Flow.Subscription subscription) {
                subscription.request(Long.MAX_VALUE);
            }

            @Override
            public void onNext(Object event) {
                try {
                    String frame = "data: " + OBJECT_MAPPER.writeValueAsString(event) + "\n\n";
                    exchange.getResponseBody().write(frame.getBytes(StandardCharsets.UTF_8));
                    exchange.getResponseBody().flush();
                } catch (IOException error) {
                    onError(error);
                }
            }

            @Override
            public void onError(Throwable error) {
                error.printStackTrace();
                exchange.close();
            }

            @Override
            public void onComplete() {
                exchange.close();
            }
        });
    }
}
