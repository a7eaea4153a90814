import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.protobuf.Duration;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.GenericObject;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericRecordBuilder;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Between a scenario's JSON values and the Java client's schemas. */
record Codec(Schema<Object> schema, Function<JsonElement, Object> encode) {
  static Codec of(JsonElement given) {
    if (given == null || given.isJsonNull()) {
      return of(Schema.BYTES, value -> value.getAsString().getBytes(StandardCharsets.UTF_8));
    }
    JsonObject spec = given.getAsJsonObject();
    String type = spec.get("type").getAsString();
    return switch (type) {
      case "STRING" -> of(Schema.STRING, JsonElement::getAsString);
      case "BOOLEAN" -> of(Schema.BOOL, JsonElement::getAsBoolean);
      case "INT64" -> of(Schema.INT64, JsonElement::getAsLong);
      case "DOUBLE" -> of(Schema.DOUBLE, JsonElement::getAsDouble);
      case "AVRO", "JSON" -> ofRecord(SchemaType.valueOf(type), spec.get("definition").toString());
      case "PROTOBUF_NATIVE" -> of(Schema.PROTOBUF_NATIVE(Duration.class), Codec::duration);
      case "PROTOBUF" -> of(Schema.PROTOBUF(Duration.class), Codec::duration);
      case "KEY_VALUE" -> ofPair(of(spec.get("key")), of(spec.get("value")), spec.get("encoding").getAsString());
      case "AUTO" -> of(Schema.AUTO_CONSUME(), null);
      default -> throw new IllegalArgumentException("no codec for " + type);
    };
  }

  @SuppressWarnings("unchecked")
  private static <T> Codec of(Schema<T> schema, Function<JsonElement, T> encode) {
    return new Codec((Schema<Object>) schema, (Function<JsonElement, Object>) encode);
  }

  static Object decode(Object value) {
    if (value instanceof byte[] bytes) {
      return new String(bytes, StandardCharsets.UTF_8);
    } else if (value instanceof Duration duration) {
      return duration.getSeconds();
    } else if (value instanceof KeyValue<?, ?> pair) {
      return List.of(decode(pair.getKey()), decode(pair.getValue()));
    } else if (value instanceof GenericRecord fields && fields.getSchemaType().isStruct()) {
      Map<String, Object> decoded = new HashMap<>();
      fields.getFields().forEach(field -> decoded.put(field.getName(), fields.getField(field)));
      return decoded;
    }
    return value instanceof GenericObject wrapper ? decode(wrapper.getNativeObject()) : value;
  }

  private static Duration duration(JsonElement seconds) {
    return Duration.newBuilder().setSeconds(seconds.getAsLong()).build();
  }

  private static Codec ofRecord(SchemaType type, String definition) {
    byte[] bytes = definition.getBytes(StandardCharsets.UTF_8);
    GenericSchema<GenericRecord> schema =
        Schema.generic(SchemaInfo.builder().name("").type(type).schema(bytes).properties(Map.of()).build());
    return of(schema, value -> {
      GenericRecordBuilder builder = schema.newRecordBuilder();
      value.getAsJsonObject().asMap().forEach((name, field) ->
          builder.set(name, field.getAsJsonPrimitive().isNumber() ? field.getAsInt() : field.getAsString()));
      return builder.build();
    });
  }

  private static Codec ofPair(Codec key, Codec value, String encoding) {
    return of(Schema.KeyValue(key.schema, value.schema, KeyValueEncodingType.valueOf(encoding)), pair ->
        new KeyValue<>(
            key.encode.apply(pair.getAsJsonArray().get(0)), value.encode.apply(pair.getAsJsonArray().get(1))));
  }
}
