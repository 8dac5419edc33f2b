"""Which network interfaces a node gets."""

from dataclasses import dataclass

from gpuyard.planning.blueprint import PoolPlan


@dataclass(frozen=True)
class Interface:
    card: int
    device: int
    """Counted for each card."""
    type: str


def interfaces(pool: PoolPlan) -> list[Interface]:
    """One EFA on each card that takes one, and one IP address for the whole node.

    The primary interface cannot be `efa-only`. Where a machine has fewer EFAs than cards, as
    p6-b300 does, it is card 0 that has none, and AWS puts the others at device 0.
    """
    machine = pool.machine
    if not pool.fabric:
        return [Interface(0, 0, "interface")]
    plain_first = machine.fabric_devices < len(machine.cards)
    others = range(1, machine.fabric_devices + plain_first)
    return [
        Interface(0, 0, "interface" if plain_first else "efa"),
        *(
            Interface(card, 0 if plain_first or machine.cards[card] == 1 else 1, "efa-only")
            for card in others
        ),
    ]
