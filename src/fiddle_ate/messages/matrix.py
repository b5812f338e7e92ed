"""Messages about the storage of the covariate matrix."""

from fiddle_ate.messages.core import Text, template


@template
def scratch_write_failed(*, directory: str, reason: str) -> Text:
    return (
        t"The scratch file in {directory!r} cannot be written ({reason}). "
        t"Free some space there, or set TMPDIR to a directory on another disk."
    )
