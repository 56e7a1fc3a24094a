package wakeq.scenarios;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Test;

/** A test of the scenario with this id in the shared list. */
@Test
@Retention(RetentionPolicy.RUNTIME)
@interface Scenario {
  String value();
}
