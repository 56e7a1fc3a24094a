// The generated stubs: every message, and a plain grpc-js client for each service.
export * from "./gen/wakeq/v1/admin.js";
export * from "./gen/wakeq/v1/job.js";
export * from "./gen/wakeq/v1/lock.js";
export * from "./gen/wakeq/v1/queue.js";
export * from "./gen/wakeq/v1/schedule.js";
