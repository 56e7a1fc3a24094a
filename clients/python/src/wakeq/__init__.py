"""Client and worker for the wakeq job queue, for threads and asyncio."""

from wakeq._client.admin import GroupSettings, QueueSettings, Rate
from wakeq._client.clients import AsyncClient, Client
from wakeq._client.locks import AsyncLock, HeldLock, Lock
from wakeq._client.new_job import Backoff, Enqueued, JobDefaults, JobOptions, JobRef, NewJob
from wakeq._client.records import (
    FailedAttempt,
    JobInfo,
    JobState,
    LockHold,
    LogLine,
    Readiness,
    Schedule,
    WaitingReason,
)
from wakeq._client.subscription import AsyncSubscription, Subscription, WakeReason
from wakeq._settings import ConnectOptions
from wakeq._version import __version__
from wakeq._worker.job import AsyncJob, Job
from wakeq._worker.outcomes import Cancelled, GiveUp, Retry, Snooze
from wakeq._worker.worker import Worker
from wakeq.errors import (
    AlreadyExists,
    ClientClosed,
    FailedPrecondition,
    InvalidArgument,
    JobFailed,
    NotFound,
    PermissionDenied,
    QueueFull,
    Unauthenticated,
    Unavailable,
    WakeqError,
)

__all__ = [
    "AlreadyExists",
    "AsyncClient",
    "AsyncJob",
    "AsyncLock",
    "AsyncSubscription",
    "Backoff",
    "Cancelled",
    "Client",
    "ClientClosed",
    "ConnectOptions",
    "Enqueued",
    "FailedAttempt",
    "FailedPrecondition",
    "GiveUp",
    "GroupSettings",
    "HeldLock",
    "InvalidArgument",
    "Job",
    "JobDefaults",
    "JobFailed",
    "JobInfo",
    "JobOptions",
    "JobRef",
    "JobState",
    "Lock",
    "LockHold",
    "LogLine",
    "NewJob",
    "NotFound",
    "PermissionDenied",
    "QueueFull",
    "QueueSettings",
    "Rate",
    "Readiness",
    "Retry",
    "Schedule",
    "Snooze",
    "Subscription",
    "Unauthenticated",
    "Unavailable",
    "WaitingReason",
    "WakeReason",
    "WakeqError",
    "Worker",
    "__version__",
]
