"""ArviZ's result of cross-validation. It has a file of its own because ArviZ is slow to import."""

from arviz_stats.utils import ELPDDataLOO


class ExactLOO(ELPDDataLOO):
    """No draws were weighted, so `n_samples` and every `pareto_k` are 0."""

    def __str__(self) -> str:
        heading = f"Computed without sampling, from {self.n_data_points} held-out sets."
        return f"{heading}\n\n{self._table()}"
