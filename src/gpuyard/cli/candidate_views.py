"""A spec's candidates as text."""

from collections.abc import Iterator, Sequence

from gpuyard.cli.text import money, plural, table
from gpuyard.planning.candidates.dropped import Dropped
from gpuyard.planning.candidates.ranking import Candidate, highest

MOST_ROWS = 20


def ranked(candidates: Sequence[Candidate], everything: bool = False) -> str:
    """Neighbours that differ only in their region share a row."""
    groups: list[list[Candidate]] = []
    for one in candidates:
        if groups and _row(groups[-1][0]) == _row(one):
            groups[-1].append(one)
        else:
            groups.append([one])
    shown = groups if everything else groups[:MOST_ROWS]
    rows, number = [], 1
    for group in shown:
        cloud, *rest = _row(group[0])
        numbers = f"{number}-{number + len(group) - 1}" if group[1:] else number
        rows.append((numbers, cloud, *rest, " ".join(one.region for one in group)))
        number += len(group)
    lines = [table(("#", "CLOUD", "MACHINES", "GPUS", "$/H", "REGIONS"), rows, right=[4])]
    if groups[len(shown) :]:
        lines.append(f"and {len(candidates) + 1 - number} more, which --verbose lists")
    return "\n".join([*lines, _legend(candidates)])


def _row(one: Candidate) -> tuple[str, str, str, str]:
    pools = one.blueprint.node_pools.values()
    each = ([f"{m.gpu}:{m.gpus}" if m.gpus else "-" for m in p.machines] for p in pools)
    gpus = " + ".join("|".join(dict.fromkeys(own)) for own in each)
    if one.at_most is None:
        price = "unknown"
    else:
        mark = "<" if one.hourly is None else "~" if one.borrowed else ""
        price = f"{mark}{one.at_most:,.2f}"
    return one.cloud.name, one.machines, gpus, price


def _legend(candidates: Sequence[Candidate]) -> str:
    marks = {_row(one)[-1][0] for one in candidates}
    notes = {
        "~": "~ uses another region's price.",
        "<": "< is spot with no known price, which costs at most that.",
    }
    whole = "$/H is the whole bill at the most nodes."
    return " ".join([whole, *(note for mark, note in notes.items() if mark in marks)])


def dropped(found: Sequence[Dropped], everything: bool = False) -> Iterator[str]:
    shown = found if everything else found[:MOST_ROWS]
    yield from ["Dropped:"] if found else []
    yield from (f"  {one}" for one in shown)
    if rest := found[len(shown) :]:
        yield f"  and {len(rest)} more, which --verbose lists"


def overview(candidates: Sequence[Candidate], left: Sequence[Dropped], everything: bool) -> str:
    """For `check` and `cost`. Empty for a spec that leaves no choice."""
    lines = list(dropped(left, everything))
    if candidates[1:] or (candidates and left):
        heading = f"{plural(len(candidates), 'candidate')}, in the order that `up` tries them:"
        lines = [heading, ranked(candidates, everything), *lines, "", "The first:"]
    return "\n".join(lines)


def search(candidates: Sequence[Candidate], everything: bool) -> str:
    """What the user agrees to, beyond the first candidate's plan."""
    lines = []
    if candidates[1:]:
        most, known = highest(candidates)
        bill = f"{money(most)} an hour" + ("" if known else ", and more that is unknown")
        lines += [
            f"`up` takes the first of these {len(candidates)} candidates that it can get:",
            ranked(candidates, everything),
            f"The highest bill that this may reach is {bill}.",
        ]
    costs = [one.probe_cost for one in candidates]
    if any(cost != 0 for cost in costs):
        top = "an unknown amount" if None in costs else f"up to {money(max(filter(None, costs)))}"
        lines.append(f"Each probe that finds the machines holds them briefly, for {top}.")
    return "\n".join([*lines, "What is built for a candidate that then fails is billed too."])
