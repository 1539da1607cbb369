"""The error that a user can mend."""


class UserError(ValueError):
    """A mistake in a command, config or file. The message names the cause and the fix."""
