package wakeq.tools;

import java.math.BigDecimal;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** The scenarios and vectors that the clients of every language are tested against. */
public record SharedList(Map<String, String> scenarios, List<String> vectors) {
  private static final JsonMapper JSON = JsonMapper.shared();

  /** The working directory is that of this Maven module. */
  public static SharedList load() {
    return JSON.readValue(Path.of("../../scenarios.json"), SharedList.class);
  }

  /** A vector as maps, lists, strings and numbers. */
  public static Object value(String vector) {
    return JSON.readValue(vector, Object.class);
  }

  /** Compares exactly, whatever classes hold the numbers. */
  public static boolean matches(String vector, Object value) {
    JsonNode tree = JSON.readTree(JSON.writeValueAsString(value));
    return JSON.readTree(vector)
        .equals(
            (a, b) ->
                a.isNumber() && b.isNumber() ? exact(a).compareTo(exact(b)) : a.equals(b) ? 0 : 1,
            tree);
  }

  private static BigDecimal exact(JsonNode number) {
    return new BigDecimal(number.toString());
  }

  public static byte[] allBytes() {
    byte[] all = new byte[256];
    for (int i = 0; i < all.length; i++) {
      all[i] = (byte) i;
    }
    return all;
  }
}
