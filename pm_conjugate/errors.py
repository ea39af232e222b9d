"""The ways in which a model can resist us."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InvalidInputError(ValueError):
    """Data or parameters that no method could take."""


class ImproperPosteriorError(InvalidInputError):
    """The posterior does not integrate to a finite number, so there is nothing to sample."""


class NotConjugateError(ValueError):
    """The model has no closed-form or quadrature posterior; the message gives the reasons."""


class GuardError(NotConjugateError):
    """An answer failed Bayes' identity against PyMC's own log density, and was withheld."""


class AnalysisError(GuardError):
    """Something in the model broke our analysis of it. PyMC may well be able to run it."""


class DeclinedError(Exception):
    """A rule or an engine cannot do what it was asked. The message says why, for the user."""


class AssumptionError(Exception):
    """The named variables were taken for flat or for childless, and prove not to be."""

    def __init__(self, names: set[str]) -> None:
        self.names = names


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@contextmanager
def analysing() -> Iterator[None]:
    """A model may hold any Op, so an error that we did not foresee is a reason to decline it."""
    try:
        yield
    except (InvalidInputError, NotConjugateError, DeclinedError, MemoryError):
        raise
    except Exception as error:
        raise AnalysisError(f"our analysis failed ({type(error).__name__}: {error})") from error
