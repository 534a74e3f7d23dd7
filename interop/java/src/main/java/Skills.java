import io.a2a.server.agentexecution.AgentExecutor;
import io.a2a.server.agentexecution.RequestContext;
import io.a2a.server.events.EventQueue;
import io.a2a.server.tasks.TaskUpdater;
import io.a2a.spec.Message;
import io.a2a.spec.Part;
import io.a2a.spec.Task;
import io.a2a.spec.TaskState;
import io.a2a.spec.TaskStatus;
import io.a2a.spec.TextPart;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The skills of the Python agent. */
final class Skills implements AgentExecutor {
    static final List<String> NAMES = List.of("shout", "spell", "greet", "wait");

    private final Map<String, CompletableFuture<Void>> cancels = new ConcurrentHashMap<>();

    @Override
    public void execute(RequestContext context, EventQueue queue) {
        boolean isNew = context.getTask() == null;
        Message first = isNew ? context.getMessage() : context.getTask().getHistory().get(0);
        if (isNew) {
            var task = new Task.Builder().id(context.getTaskId()).contextId(context.getContextId());
            queue.enqueueEvent(task.status(new TaskStatus(TaskState.SUBMITTED)).history(first).build());
        }
        var updater = new TaskUpdater(context, queue);
        updater.startWork();

        String text = context.getUserInput("");
        switch (String.valueOf(first.getMetadata() == null ? null : first.getMetadata().get("skillId"))) {
            case "shout" -> updater.addArtifact(parts(text.toUpperCase(Locale.ROOT)));
            case "spell" -> {
                for (int index = 0; index < text.length(); index++) {
                    var character = parts(text.substring(index, index + 1));
                    updater.addArtifact(character, "word", null, null, index > 0, index == text.length() - 1);
                }
            }
            case "greet" -> {
                if (isNew) {
                    updater.requiresInput(updater.newAgentMessage(parts("Who is there?"), null), true);
                    return;
                }
                updater.addArtifact(parts("Hello, " + text));
            }
            case "wait" -> {
                cancelOf(context).join();
                return;
            }
            default -> {
                updater.fail();
                return;
            }
        }
        updater.complete();
    }

    @Override
    public void cancel(RequestContext context, EventQueue queue) {
        new TaskUpdater(context, queue).cancel();
        cancelOf(context).complete(null);
    }

    private CompletableFuture<Void> cancelOf(RequestContext context) {
        return cancels.computeIfAbsent(context.getTaskId(), id -> new CompletableFuture<>());
    }

    private static List<Part<?>> parts(String text) {
        return List.of(new TextPart(text));
    }
}
