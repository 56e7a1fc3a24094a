// Promises for every unary RPC, made from the generated service definitions.

import { randomUUIDv7 } from "node:crypto";

import type { CallOptions, Connection } from "./connection.js";
import { AdminServiceDefinition } from "./gen/wakeq/v1/admin.js";
import { LockServiceDefinition } from "./gen/wakeq/v1/lock.js";
import { QueueServiceDefinition } from "./gen/wakeq/v1/queue.js";
import { ScheduleServiceDefinition } from "./gen/wakeq/v1/schedule.js";

interface Codec {
  fromPartial(fields: object): object;
  encode(message: object): { finish(): Uint8Array };
  decode(bytes: Uint8Array): unknown;
}

interface Definition {
  fullName: string;
  methods: Record<
    string,
    { name: string; requestType: Codec; responseType: Codec; responseStream: boolean }
  >;
}

/** The fields of a message, all optional. */
export type Fields<C extends Codec> = Parameters<C["fromPartial"]>[0];

export type Service<D extends Definition, M extends Definition["methods"] = D["methods"]> = {
  [K in keyof M as M[K]["responseStream"] extends true ? never : K]: (
    request?: Fields<M[K]["requestType"]>,
    options?: CallOptions,
  ) => Promise<ReturnType<M[K]["responseType"]["decode"]>>;
};

/** Every unary RPC, with the client's retries and failover. */
export interface Rpc {
  queue: Service<typeof QueueServiceDefinition>;
  admin: Service<typeof AdminServiceDefinition>;
  schedule: Service<typeof ScheduleServiceDefinition>;
  lock: Service<typeof LockServiceDefinition>;
}

const SLOW = ["WaitJob", "Claim", "CancelJobs", "RetryJobs", "RemoveJobs", "Repair", "Reset"];
// Repeating one of these after a lost reply could act twice, or report a false failure.
const ONCE = [
  "CancelJobs",
  "Claim",
  "DeleteSchedule",
  "RemoveJob",
  "RemoveJobs",
  "Reset",
  "RetryJob",
  "RetryJobs",
  "RunSchedule",
];

export function createRpc(connection: Connection): Rpc {
  return {
    queue: bind(connection, QueueServiceDefinition),
    admin: bind(connection, AdminServiceDefinition),
    schedule: bind(connection, ScheduleServiceDefinition),
    lock: bind(connection, LockServiceDefinition),
  };
}

function bind<D extends Definition>(connection: Connection, definition: D): Service<D> {
  const calls = Object.entries(definition.methods)
    .filter(([, method]) => !method.responseStream)
    .map(([key, { name, requestType, responseType }]) => {
      const path = `/${definition.fullName}/${name}`;
      const policy = { slow: SLOW.includes(name), once: ONCE.includes(name) };
      const call = async (fields: object = {}, { signal }: CallOptions = {}): Promise<unknown> => {
        const request = requestType.fromPartial(fields);
        // Time-ordered ids are the cheapest for the server to remember.
        if ("requestId" in request) request.requestId ||= randomUUIDv7();
        const bytes = requestType.encode(request).finish();
        return responseType.decode(await connection.call(path, bytes, { ...policy, signal }));
      };
      return [key, call];
    });
  return Object.fromEntries(calls) as Service<D>;
}

/** Yields the items of every page of a list. */
export async function* paginate<Page extends { nextPageToken: string }, Item>(
  fetchPage: (pageToken: string) => Promise<Page>,
  itemsOf: (page: Page) => Item[],
): AsyncGenerator<Item, void> {
  let pageToken = "";
  do {
    const page = await fetchPage(pageToken);
    yield* itemsOf(page);
    pageToken = page.nextPageToken;
  } while (pageToken !== "");
}
