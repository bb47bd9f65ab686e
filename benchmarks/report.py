"""One line of results."""

from dataclasses import dataclass

LINE = "{:<26}{:>12}{:>12}  {:<9}{:>8}  {:<15}{:<15}{}"
HEADER = LINE.format("workload", "streambird", "baseline", "unit", "ratio", "first target", "goal", "").rstrip()


@dataclass(frozen=True)
class Row:
    """A figure beside its baseline. The targets bound their ratio: from below for a rate, from above for a cost."""

    name: str
    ours: float
    baseline: float
    unit: str
    goal: float
    first: float | None = None
    note: str = ""

    def __str__(self) -> str:
        figures = (f"{figure:,.{0 if figure >= 100 else 2}f}" for figure in (self.ours, self.baseline))
        ratio = f"{self.ours / self.baseline:.2f}x"
        verdicts = (self._verdict(self.first), self._verdict(self.goal))
        return LINE.format(self.name, *figures, self.unit, ratio, *verdicts, self.note).rstrip()

    def _verdict(self, target: float | None) -> str:
        if target is None:
            return "-"
        bound = target * self.baseline
        sign, met = (">=", self.ours >= bound) if self.unit.endswith("/s") else ("<=", self.ours <= bound)
        return f"{sign}{target:g} {'met' if met else 'MISSED'}"
