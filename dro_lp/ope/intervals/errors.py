"""The error by which a coverage claim is refused. A coverage study counts it instead of failing."""

from dro_lp.core.errors import InputError


class IntervalRefusedError(InputError):
    """The log does not support the requested coverage claim."""
