"""The errors that a user can mend. Each message names the cause and the fix."""


class SkinCaptionError(Exception):
    """Base of our errors. The command line prints these without a traceback.

    Args:
        message: The cause and the fix.

    Example:
        >>> try:
        ...     sc.load("absent")
        ... except sc.SkinCaptionError as error:
        ...     print(error)
        absent is not a model folder: ...
    """


class InputError(SkinCaptionError, ValueError):
    """A file, setting or argument cannot be used as it is.

    Args:
        message: The cause and the fix.

    Example:
        >>> sc.check("absent.csv")
        Traceback (most recent call last):
        skincaption.core.errors.InputError: Cannot read absent.csv: ...
    """


class ModelError(SkinCaptionError):
    """A model is damaged, too new, or lacks the stage that was asked for.

    Args:
        message: The cause and the fix.

    Example:
        >>> sc.load("run")
        Traceback (most recent call last):
        skincaption.core.errors.ModelError: run is not a model folder: ... Did you mean run/model?
    """


class TrainingError(SkinCaptionError):
    """Training cannot start or go on. The last good checkpoint is intact.

    Args:
        message: The cause and the fix.

    Example:
        >>> sc.train("data/manifest.csv", "run", "tiny", seed=7)
        Traceback (most recent call last):
        skincaption.core.errors.TrainingError: 'vqgan' in run was started with other settings or data: ...
    """
