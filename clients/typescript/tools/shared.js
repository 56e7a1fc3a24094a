// The scenario list and vectors that all of wakeq's clients share.
import { readFileSync } from "node:fs";

import { decodePayload } from "../dist/payload.js";

const shared = JSON.parse(readFileSync(new URL("../../scenarios.json", import.meta.url), "utf8"));

export const scenarioIds = Object.keys(shared.scenarios);
export const vectors = shared.vectors.map((text) => ({ text, value: decodePayload(text) }));
export const everyByte = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
