import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.lang.reflect.Method;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.util.ObjectMapperFactory;

/** Calls any method of Pulsar's Java admin client: the operation `topics.getStats` is `admin.topics().getStats`. */
final class Admin {
  private static final ObjectMapper MAPPER = ObjectMapperFactory.create();

  private Admin() {}

  public static void main(String[] args) throws IOException {
    try (PulsarAdmin admin = PulsarAdmin.builder().serviceHttpUrl(args[0]).build()) {
      Lines.serve((op, request) -> call(admin, op.split("\\."), request));
    }
  }

  private static Object call(PulsarAdmin admin, String[] path, JsonObject request) throws Exception {
    Method group = PulsarAdmin.class.getMethod(path[0]);
    JsonNode given = MAPPER.readTree(request.get("arguments").toString());
    for (Method method : group.getReturnType().getMethods()) {
      if (method.getName().equals(path[1]) && takes(method, given)) {
        Object[] arguments = new Object[given.size()];
        for (int index = 0; index < arguments.length; index++) {
          arguments[index] = convert(given.get(index), method.getGenericParameterTypes()[index]);
        }
        Object result = method.invoke(group.invoke(admin), arguments);
        return JsonParser.parseString(MAPPER.writeValueAsString(plain(result)));
      }
    }
    throw new NoSuchMethodException(Arrays.toString(path) + " taking " + given);
  }

  /** Picks among overloads by the JSON type of each argument. */
  private static boolean takes(Method method, JsonNode given) {
    Class<?>[] types = method.getParameterTypes();
    boolean fits = types.length == given.size();
    for (int index = 0; fits && index < types.length; index++) {
      JsonNode value = given.get(index);
      Class<?> type = types[index];
      fits = value.isBoolean() == (type == boolean.class)
          && value.isNumber() == (type == int.class || type == long.class)
          && value.isTextual() == (type == String.class || type.isEnum())
          && value.isArray() == Collection.class.isAssignableFrom(type)
          && value.has("bytes") == (type == MessageId.class)
          && type != SchemaInfo.class; // each such method has a twin that takes a plain bean
    }
    return fits;
  }

  private static Object convert(JsonNode value, Type type) throws IOException {
    return type == MessageId.class
        ? MessageId.fromByteArray(HexFormat.of().parseHex(value.get("bytes").asText()))
        : MAPPER.convertValue(value, MAPPER.constructType(type));
  }

  /** Replaces the results that are not beans. */
  private static Object plain(Object result) {
    if (result instanceof List<?> list) {
      return list.stream().map(Admin::plain).toList();
    } else if (result instanceof Optional<?> optional) {
      return plain(optional.orElse(null));
    } else if (result instanceof MessageId id) {
      return Map.of("bytes", HexFormat.of().formatHex(id.toByteArray()), "text", id.toString());
    } else if (result instanceof Message<?> message) {
      return Map.of(
          "value", new String(message.getData(), StandardCharsets.UTF_8),
          "key", message.hasKey() ? message.getKey() : "",
          "properties", message.getProperties());
    }
    return result;
  }
}
