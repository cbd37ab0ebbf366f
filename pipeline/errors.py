"""The errors that the runtime tells apart from a crash."""


class UserError(Exception):
    """A failure the user can cure. Its text is one line that names the cause and the cure; it ends the run."""


class RestartRequest(Exception):
    """Raised by a source that needs a fresh process. It resumes from its last checkpoint, as often as it asks."""
