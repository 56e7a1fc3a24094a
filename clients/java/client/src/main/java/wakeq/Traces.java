package wakeq;

import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import java.util.HashMap;
import java.util.Map;

/** Carries W3C trace context in a job's notes. */
final class Traces {
  private static final TextMapGetter<Map<String, String>> NOTES =
      new TextMapGetter<>() {
        @Override
        @SuppressWarnings("deprecation") // The interface still requires it.
        public Iterable<String> keys(Map<String, String> notes) {
          return notes.keySet();
        }

        @Override
        public String get(Map<String, String> notes, String key) {
          return notes.get(key);
        }
      };

  private Traces() {}

  /** The current span as notes; empty if there is none. */
  static Map<String, String> current() {
    if (!Span.current().getSpanContext().isValid()) {
      return Map.of();
    }
    Map<String, String> notes = new HashMap<>();
    W3CTraceContextPropagator.getInstance().inject(Context.current(), notes, Map::put);
    return notes;
  }

  /** A context whose remote parent is the producer's span, if the notes name one. */
  static Context from(Map<String, String> notes) {
    return W3CTraceContextPropagator.getInstance().extract(Context.root(), notes, NOTES);
  }
}
