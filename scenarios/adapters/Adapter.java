// The mcp-chaos adapter for the Java SDK (`io.modelcontextprotocol.sdk:mcp` 2.x): its synchronous
// client, with the default settings. With JDK 17 or later, beside a pom.xml that depends on the SDK:
//
//   mvn dependency:copy-dependencies -DoutputDirectory=lib
//   javac -cp 'lib/*' -d classes Adapter.java
//   mcp-chaos run --adapter "java -cp '$PWD/classes:$PWD/lib/*' -Dfile.encoding=UTF-8 \
//     -XX:+UseSerialGC -XX:-UsePerfData -XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions \
//     -XX:GuaranteedSafepointInterval=0 -XX:AsyncDeflationInterval=0 Adapter"
//
// The -XX flags stop the JVM's periodic wake-ups, each of which would end a jump of the clock.
// The SDK reads a child's output in the default charset, which before JDK 18 follows the locale.

import static java.nio.charset.StandardCharsets.UTF_8;

import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.McpSyncClient;
import io.modelcontextprotocol.client.transport.HttpClientSseClientTransport;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import io.modelcontextprotocol.client.transport.ServerParameters;
import io.modelcontextprotocol.client.transport.StdioClientTransport;
import io.modelcontextprotocol.json.McpJsonDefaults;
import io.modelcontextprotocol.spec.McpClientTransport;
import io.modelcontextprotocol.spec.McpSchema.CallToolRequest;
import io.modelcontextprotocol.spec.McpSchema.ClientCapabilities;
import io.modelcontextprotocol.spec.McpSchema.CreateMessageResult;
import io.modelcontextprotocol.spec.McpSchema.ElicitResult;
import io.modelcontextprotocol.spec.McpSchema.Role;
import io.modelcontextprotocol.spec.McpSchema.Tool;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import tools.jackson.core.json.JsonWriteFeature;
import tools.jackson.core.type.TypeReference;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.NullNode;

// The SDK deprecates HTTP+SSE, roots and sampling, and still supports them.
@SuppressWarnings("deprecation")
public final class Adapter {
  // Escapes keep a result intact even if it holds half of a surrogate pair.
  private static final JsonMapper JSON =
      JsonMapper.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();

  /** The latest client, until it is closed. Only the main thread uses this field. */
  private McpSyncClient client;

  /** The latest client whose handshake has succeeded. */
  private volatile McpSyncClient connected;

  private Adapter() {}

  public static void main(String[] args) throws IOException {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, error) -> say(Map.of("event", "crash", "error", describe(error))));
    // It has no `cancel`. It renews a lost HTTP session, but `reconnect` means every transport.
    say(Map.of(
        "event", "ready",
        "protocol", 1,
        "name", "java",
        "package", "io.modelcontextprotocol.sdk:mcp",
        "version", McpClient.class.getPackage().getImplementationVersion(),
        "features", List.of("stdio", "http", "sse", "answers", "tls"),
        "revisions", List.of("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"),
        "honours", List.of("server_timeout_ms", "connect_timeout_ms"),
        "default_timeout_ms", 20_000));
    var adapter = new Adapter();
    var threads = Executors.newCachedThreadPool();
    var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = lines.readLine()) != null; ) {
      JsonNode request = JSON.readTree(line);
      JsonNode id = request.get("id");
      try {
        Callable<Object> operation = adapter.prepare(request);
        threads.execute(() -> answer(id, operation));
      } catch (GeneralSecurityException | IOException | RuntimeException error) {
        say(Map.of("id", id, "error", describe(error)));
      }
    }
    // The SDK's threads would keep the JVM running.
    System.exit(0);
  }

  /** Chooses the client in the order of the requests, and returns the part that blocks. */
  private Callable<Object> prepare(JsonNode request) throws GeneralSecurityException, IOException {
    McpSyncClient current = client;
    switch (request.get("op").asString()) {
      case "connect":
        McpSyncClient made = newClient(request.get("server"), request.path("options"));
        client = made;
        return () -> {
          // A client whose handshake failed is still the application's to close.
          close(current);
          made.initialize();
          connected = made;
          return NullNode.instance;
        };
      case "close":
        client = null;
        return () -> close(current);
      case "tools":
        requireConnected();
        return () -> current.listTools().tools().stream().map(Tool::name).toList();
      case "call":
        requireConnected();
        Map<String, Object> arguments =
            JSON.convertValue(request.get("arguments"), new TypeReference<>() {});
        var call = CallToolRequest.builder(request.get("tool").asString()).arguments(arguments);
        return () -> current.callTool(call.build());
      default:
        throw new UnsupportedOperationException(request.get("op").asString());
    }
  }

  private void requireConnected() {
    if (client == null || client != connected) {
      throw new IllegalStateException("not connected");
    }
  }

  private static Object close(McpSyncClient client) {
    if (client != null) {
      client.closeGracefully();
    }
    return NullNode.instance;
  }

  private static McpSyncClient newClient(JsonNode server, JsonNode options)
      throws GeneralSecurityException, IOException {
    var builder = McpClient.sync(transport(server, options));
    if (options.has("server_timeout_ms")) {
      builder.requestTimeout(Duration.ofMillis(options.get("server_timeout_ms").asLong()));
    }
    if (options.has("connect_timeout_ms")) {
      builder.initializationTimeout(Duration.ofMillis(options.get("connect_timeout_ms").asLong()));
    }
    if (options.has("answer_after_ms")) {
      long delay = options.get("answer_after_ms").asLong();
      var message = CreateMessageResult.builder(Role.ASSISTANT, "Yes.", "none").build();
      var form = ElicitResult.builder(ElicitResult.Action.ACCEPT).content(Map.of()).build();
      // The SDK takes no handler for roots: it answers from its own list, at once.
      builder
          .capabilities(ClientCapabilities.builder().roots(false).sampling().elicitation().build())
          .sampling(question -> after(delay, message))
          .elicitation(question -> after(delay, form));
    }
    return builder.build();
  }

  private static McpClientTransport transport(JsonNode server, JsonNode options)
      throws GeneralSecurityException, IOException {
    if (!server.has("url")) {
      var child = ServerParameters.builder(server.get("command").asString());
      server.path("args").forEach(arg -> child.arg(arg.asString()));
      server.path("env").forEachEntry((name, value) -> child.addEnvVar(name, value.asString()));
      return new StdioClientTransport(child.build(), McpJsonDefaults.getMapper());
    }
    URI url = URI.create(server.get("url").asString());
    String origin = url.getScheme() + "://" + url.getRawAuthority();
    String endpoint = url.toString().substring(origin.length());
    var requests = HttpRequest.newBuilder();
    server.path("headers").forEachEntry((name, value) -> requests.header(name, value.asString()));
    Consumer<HttpClient.Builder> trust = trust(options.get("root_certificate"));
    if (server.path("type").asString("http").equals("sse")) {
      return HttpClientSseClientTransport.builder(origin)
          .sseEndpoint(endpoint)
          .requestBuilder(requests)
          .customizeClient(trust)
          .build();
    }
    return HttpClientStreamableHttpTransport.builder(origin)
        .endpoint(endpoint)
        .requestBuilder(requests)
        .customizeClient(trust)
        .build();
  }

  /** Makes an HTTP client trust this authority alone, if there is one. */
  private static Consumer<HttpClient.Builder> trust(JsonNode pem)
      throws GeneralSecurityException, IOException {
    if (pem == null) {
      return http -> {};
    }
    var text = new ByteArrayInputStream(pem.asString().getBytes(UTF_8));
    var roots = KeyStore.getInstance(KeyStore.getDefaultType());
    roots.load(null, null);
    roots.setCertificateEntry(
        "root", CertificateFactory.getInstance("X.509").generateCertificate(text));
    var managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    managers.init(roots);
    var context = SSLContext.getInstance("TLS");
    context.init(null, managers.getTrustManagers(), null);
    return http -> http.sslContext(context);
  }

  private static <T> T after(long milliseconds, T answer) {
    try {
      Thread.sleep(milliseconds);
      return answer;
    } catch (InterruptedException interruption) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException(interruption);
    }
  }

  private static void answer(JsonNode id, Callable<Object> operation) {
    try {
      say(Map.of("id", id, "ok", operation.call()));
    } catch (Exception error) {
      say(Map.of("id", id, "error", describe(error)));
    }
  }

  private static String describe(Throwable error) {
    var causes = new StringJoiner("; caused by ");
    for (Throwable cause = error; cause != null; cause = cause.getCause()) {
      causes.add(cause.toString());
    }
    return causes.toString();
  }

  private static void say(Map<String, Object> line) {
    System.out.println(JSON.writeValueAsString(line));
  }
}
