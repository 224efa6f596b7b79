"""One exception for each of TensorFlow's status codes, named as in `tf.errors`."""


class Error(Exception):
    """The base of them all. The message names the cause."""

    code: int
    """TensorFlow's number for the status."""


class CancelledError(Error):
    """The work was cancelled."""

    code = 1


class UnknownError(Error):
    """The cause fits no other code."""

    code = 2


class InvalidArgumentError(Error, ValueError):
    """An input, option or file is wrong in itself."""

    code = 3


class DeadlineExceededError(Error):
    """A wait took too long."""

    code = 4


class NotFoundError(Error):
    """A file, signature, op or variable does not exist."""

    code = 5


class AlreadyExistsError(Error):
    """What was to be made is already there."""

    code = 6


class PermissionDeniedError(Error):
    """A path is not allowed, by the system or by a model's confinement."""

    code = 7


class ResourceExhaustedError(Error):
    """Memory, disk space or a stated limit ran out."""

    code = 8


class FailedPreconditionError(Error):
    """The call would be right in another state."""

    code = 9


class AbortedError(Error):
    """The work was given up halfway."""

    code = 10


class OutOfRangeError(Error):
    """A position lies past the end."""

    code = 11


class UnimplementedError(Error, NotImplementedError):
    """An op, attribute or dtype is not supported."""

    code = 12


class InternalError(Error):
    """An invariant does not hold."""

    code = 13


class UnavailableError(Error):
    """A worker or another process of the job is lost."""

    code = 14


class DataLossError(Error):
    """A file is damaged or cut short."""

    code = 15


class UnauthenticatedError(Error):
    """The other end holds a different secret."""

    code = 16
