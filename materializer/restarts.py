"""The exceptions that make a job start again. They never reach a user."""

from materializer.errors import MaterializerError


class Replan(MaterializerError):
    """A change in what the job was started on, such as a table, a feed or a definition."""


class Restart(Replan):
    """A planned start, which is no failure."""


class Fenced(Replan):
    """A takeover by another owner. Nothing more may be written."""
