"""The one family of errors that reaches users."""


class GeosplatError(Exception):
    """A failure that the user can mend. The message names the file or option, the fault and the remedy."""


class InputError(GeosplatError):
    """The data or an option cannot be used as given."""


class NotCoveredError(InputError):
    """A map layer holds nothing of the place that was asked for."""


class ModelUnavailableError(GeosplatError):
    """A pretrained model cannot be fetched, or does not fit this machine."""
