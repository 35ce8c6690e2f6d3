"""The errors that a user can mend. Each message names the cause and the fix."""


class SkinCaptionError(Exception):
    """Base of our errors. The command line prints these without a traceback."""


class InputError(SkinCaptionError, ValueError):
    """A file, setting or argument cannot be used as it is."""


class ModelError(SkinCaptionError):
    """A model is damaged, too new, or lacks the stage that was asked for."""


class TrainingError(SkinCaptionError):
    """Training cannot start or go on. The last good checkpoint is intact."""
