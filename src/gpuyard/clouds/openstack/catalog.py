"""Each operator has its own flavors, zones and prices, so the offline catalog is empty."""

from collections.abc import Mapping, Sequence

from gpuyard.catalog import Catalog, Machine, Price

OPERATORS_PRICE = Price(None, "prices are the operator's")


class OperatorsCatalog(Catalog):
    def machines(self) -> Sequence[Machine]:
        return ()

    def find(self, name: str) -> Machine | None:
        return None

    def regions(self) -> Mapping[str, Sequence[str]]:
        return {}

    def zones(self, machine: Machine, region: str) -> Sequence[str] | None:
        return None

    def price(self, machine: Machine, region: str, capacity: str = "on-demand") -> Price:
        return Price(None, f"{OPERATORS_PRICE.basis}; set the pool's price to count it")


CATALOG = OperatorsCatalog()
