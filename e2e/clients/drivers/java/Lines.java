import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Answers JSON requests on standard input, each on its own thread; the protocol is in ../../README.md. */
final class Lines {
  static final Gson GSON = new GsonBuilder().serializeNulls().create();

  private Lines() {}

  /** Does what one request asks. */
  interface Handler {
    Object handle(String op, JsonObject args) throws Exception;
  }

  static void serve(Handler handler) throws IOException {
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    ExecutorService threads = Executors.newCachedThreadPool();
    requests.lines().forEach(line -> threads.execute(() -> replies.println(answer(handler, line))));
    System.exit(0);
  }

  private static String answer(Handler handler, String line) {
    JsonObject request = JsonParser.parseString(line).getAsJsonObject();
    JsonObject reply = new JsonObject();
    reply.add("id", request.get("id"));
    try {
      Object result = handler.handle(request.get("op").getAsString(), request.getAsJsonObject("args"));
      reply.add("result", GSON.toJsonTree(result));
    } catch (Exception | LinkageError error) {
      StringBuilder causes = new StringBuilder();
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        causes.append(cause).append('\n');
      }
      reply.addProperty("error", causes.toString());
    }
    return GSON.toJson(reply);
  }
}
