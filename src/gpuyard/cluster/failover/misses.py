"""What a search has tried, and how each turn ended."""

from dataclasses import dataclass, field
from enum import Enum, auto

from gpuyard.diagnostics import SpecError
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.candidates.dropped import Dropped, merged
from gpuyard.planning.candidates.ranking import Candidate

A_CENT = 0.005


class Verdict(Enum):
    FULL = auto()
    FAILED = auto()
    """A call to the cloud did."""
    DROPPED = auto()
    """Another turn would end the same."""
    NO_CREDENTIALS = auto()


@dataclass(frozen=True)
class Miss:
    candidate: Candidate
    verdict: Verdict
    error: GpuyardError

    @property
    def reason(self) -> str:
        if isinstance(self.error, SpecError):
            first = next(one for one in self.error.diagnostics if one.severity == "error")
            return "; ".join(filter(None, [first.message, first.hint]))
        return self.error.message.partition("\n")[0]

    def row(self) -> Dropped:
        one = self.candidate
        if self.verdict == Verdict.NO_CREDENTIALS:
            return Dropped(one.cloud.name, (), None, "", self.reason)
        reason = "no capacity" if self.verdict == Verdict.FULL else self.reason
        return Dropped(one.cloud.name, (one.region,), one.machines, "", reason)


@dataclass
class Misses:
    rounds: int = 0
    spent: float = 0
    """USD, on probes, and on attempts that were built and removed."""
    _latest: dict[int, Miss] = field(default_factory=dict)

    def add(self, miss: Miss) -> None:
        self._latest.pop(id(miss.candidate), None)
        self._latest[id(miss.candidate)] = miss

    @property
    def last(self) -> Miss:
        return next(reversed(self._latest.values()))

    def summary(self) -> str:
        full = sum(miss.verdict == Verdict.FULL for miss in self._latest.values())
        others = len(self._latest) - full
        text = f"Round {self.rounds}: {full} with no capacity"
        text += f", {others} that could not be tried" if others else ""
        return " ".join([f"{text}.", *self._cost()])

    def failure(self, headline: str, hint: str) -> CloudError:
        rounds = f" in {self.rounds} rounds" if self.rounds > 1 else ""
        rows = (f"  {row}" for row in merged(miss.row() for miss in self._latest.values()))
        return CloudError("\n".join([f"{headline}{rounds}:", *rows, *self._cost()]), hint)

    def _cost(self) -> list[str]:
        text = f"Probes and removed attempts have cost about ${self.spent:,.2f}."
        return [text] if self.spent >= A_CENT else []
