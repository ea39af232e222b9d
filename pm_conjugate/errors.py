"""The ways in which a model can resist us."""


class NotConjugateError(ValueError):
    """The model has no closed-form or quadrature posterior; the message gives the reasons."""


class ImproperPosteriorError(ValueError):
    """The posterior does not integrate to a finite number, so there is nothing to sample."""


class GuardError(NotConjugateError):
    """An answer failed Bayes' identity against PyMC's own log density, and was withheld."""


class DeclinedError(Exception):
    """A rule or an engine cannot do what it was asked. The message says why, for the user."""


class AssumptionError(Exception):
    """The named variables were taken for flat or for childless, and prove not to be."""

    def __init__(self, names: set[str]) -> None:
        self.names = names
