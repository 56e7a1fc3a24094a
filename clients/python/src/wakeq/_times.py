"""Python's times and durations, to and from the API's."""

from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from wakeq.errors import InvalidArgument

type Seconds = float | timedelta


def seconds(value: Seconds) -> float:
    return value.total_seconds() if isinstance(value, timedelta) else value


def duration(value: Seconds | None) -> Duration | None:
    if value is None:
        return None
    message = Duration()
    try:
        message.FromTimedelta(value if isinstance(value, timedelta) else timedelta(seconds=value))
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{value!r} is not a duration: {error}") from None
    return message


def timestamp(value: datetime | None) -> Timestamp | None:
    if value is None:
        return None
    if value.utcoffset() is None:
        raise InvalidArgument(f"{value!r} has no time zone; use datetime.now(UTC) or astimezone()")
    message = Timestamp()
    message.FromDatetime(value)
    return message


def to_datetime(message: Timestamp) -> datetime | None:
    """The time, or None for a field that was not set."""
    return message.ToDatetime(UTC) if message.seconds or message.nanos else None


def to_timedelta(message: Duration) -> timedelta | None:
    """The duration, or None for zero, which means "no limit" throughout the API."""
    return message.ToTimedelta() or None
