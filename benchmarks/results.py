"""A benchmark's result, and the table that reports results."""

from collections.abc import Iterable
from dataclasses import dataclass

ROW_RATE = "k rows/s"


@dataclass(frozen=True)
class Result:
    """A figure of batchwell beside a peer's or a budget, and the target for their ratio."""

    case: str
    peer: str
    value: float
    peer_value: float
    unit: str
    target: float | None = None
    lower_is_better: bool = False
    ceiling: float | None = None  # Coming within 10% of this value also meets the target.

    @property
    def ratio(self) -> float:
        return self.value / self.peer_value

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.ratio <= self.target if self.lower_is_better else self.ratio >= self.target:
            return "met"
        if self.ceiling and self.value >= 0.9 * self.ceiling:
            return f"met: {self.value / self.ceiling:.0%} of the ceiling"
        return "**miss**"


def format_table(results: Iterable[Result]) -> str:
    lines = ["| case | against | batchwell | other | unit | ratio | target | |", "|---" * 8 + "|"]
    for result in results:
        comparison = "≤" if result.lower_is_better else "≥"
        cells = [
            result.case,
            result.peer,
            _format_value(result.value),
            _format_value(result.peer_value),
            result.unit,
            f"{result.ratio:.2f}",
            f"{comparison} {result.target:g}" if result.target else "",
            result.verdict,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
