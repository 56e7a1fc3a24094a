import { describe, it } from "node:test";

import { withServer } from "./harness.js";

/** Runs each function as a test of that name, with a server of its own. */
export function runScenarios(title, scenarios) {
  describe(title, { concurrency: 4 }, () => {
    for (const [name, scenario] of Object.entries(scenarios)) {
      it(name, { timeout: 120_000 }, () => withServer(scenario));
    }
  });
}
