"""The exceptions that users catch. Their templates are in `fiddle_ate.messages`."""

from collections.abc import Mapping

from fiddle_ate.messages.core import Message


class InputError(ValueError):
    """The data or the options are invalid. The message reports the values and the remedy.

    Parameters
    ----------
    message
        A `Message`. An error that a file of format 1 recorded may be plain text.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    @property
    def code(self) -> str | None:
        """The name of the message's template, which does not change with its wording."""
        return self.message.code if isinstance(self.message, Message) else None

    @property
    def values(self) -> Mapping[str, object]:
        """The names and numbers that the message reports."""
        return self.message.values if isinstance(self.message, Message) else {}


class ParameterError(InputError):
    """An option has a value that is never valid, whatever the data."""


class OverlapError(InputError):
    """A positivity violation: much of the target population has no counterpart in an arm.

    Attributes
    ----------
    supported
        The estimands that the data support.
    arms
        The arms for which the data support the requested estimand.
    """

    def __init__(self, message: str, supported: tuple[str, ...] = (), arms: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.supported = supported
        self.arms = arms
