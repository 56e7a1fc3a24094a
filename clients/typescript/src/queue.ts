import type { CallOptions } from "./connection.js";
import type { Group, Queue, UpdateGroupRequest, UpdateQueueRequest } from "./gen/wakeq/v1/admin.js";
import { type Fields, paginate, type Rpc } from "./rpc.js";

export type QueueChanges = Omit<Fields<typeof UpdateQueueRequest>, "name">;
export type GroupChanges = Omit<Fields<typeof UpdateGroupRequest>, "name" | "queue">;

/** A queue's settings, flow control and counts. Changes apply at once, on every server. */
export class QueueHandle {
  readonly #rpc: Rpc;
  readonly name: string;

  /** @internal */
  constructor(rpc: Rpc, name: string) {
    this.#rpc = rpc;
    this.name = name;
  }

  async get(options?: CallOptions): Promise<Queue> {
    return (await this.#rpc.admin.getQueue({ name: this.name }, options)).queue!;
  }

  /** Changes the settings that are given, and leaves the rest. */
  async update(changes: QueueChanges, options?: CallOptions): Promise<Queue> {
    return (await this.#rpc.admin.updateQueue({ ...changes, name: this.name }, options)).queue!;
  }

  pause(options?: CallOptions): Promise<Queue> {
    return this.update({ paused: true }, options);
  }

  resume(options?: CallOptions): Promise<Queue> {
    return this.update({ paused: false }, options);
  }

  /** Starts no job of the queue, or of one group, for some milliseconds. Resolves to the end. */
  async hold(duration: number, options?: CallOptions & { group?: string }): Promise<Date> {
    const request = { queue: this.name, group: options?.group, duration };
    return (await this.#rpc.queue.hold(request, options)).heldUntil!;
  }

  /** Gives one group its own limits. */
  async updateGroup(name: string, changes: GroupChanges, options?: CallOptions): Promise<Group> {
    const request = { ...changes, queue: this.name, name };
    return (await this.#rpc.admin.updateGroup(request, options)).group!;
  }

  groups(options?: CallOptions): AsyncGenerator<Group, void> {
    return paginate(
      (pageToken) => this.#rpc.admin.listGroups({ queue: this.name, pageToken }, options),
      (page) => page.groups,
    );
  }
}
