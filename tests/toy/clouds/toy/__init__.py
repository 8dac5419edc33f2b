"""The least that a cloud must be: one machine type, static pools, and no optional feature."""

from gpuyard.catalog import Catalog, Machine, Price
from gpuyard.graph import Graph, Provider
from gpuyard.node.userdata import UserData
from gpuyard.planning import machines, outputs
from gpuyard.planning.bill import Charge, Pricing
from gpuyard.planning.boot import boot_of
from gpuyard.provider.cloud import Cloud

BRICK = Machine("brick", vcpus=8, gpu="T4", gpus=1, capacity=("on-demand",))


class ToyCatalog(Catalog):
    main_region = "attic"

    def machines(self):
        return [BRICK]

    def find(self, name):
        return BRICK if name == BRICK.name else None

    def regions(self):
        return {"attic": ["left", "right"]}

    def zones(self, machine, region):
        return self.regions().get(region)

    def price(self, machine, region, capacity="on-demand"):
        return Price(2, "the label on the box")


class ToyPricing(Pricing):
    def node_disk(self, pool):
        return Charge("disk", "disk", Price(pool.spec.disk.size / 1000, "the label on the box"))

    def jumphost_disk(self, jumphost):
        return None

    def public_address(self):
        return Charge("address", "address", Price(0.5, "the label on the box"))

    def network(self):
        return ()


class Toy(Cloud):
    name, title = "toy", "Toy Cloud"
    provider = Provider("toy", "example/toy", "1.0.0", ">= 1.0.0")
    catalog = ToyCatalog()
    machine_types, data_types = frozenset({"toy_machine"}), frozenset()
    jumphost_machines = ("brick",)
    user_data_limit = 65_536

    def machine(self, spec, pool):
        return machines.agreeing(spec, pool, BRICK)

    def default_image(self, spec, machine):
        return "plain"

    def is_zonal(self, storage):
        return False

    def subnets(self, blueprint):
        return {}

    def boot(self, blueprint, pool):
        return boot_of(blueprint, pool, __package__, {})

    def pricing(self, blueprint):
        return ToyPricing(blueprint)

    def graph(self, blueprint):
        graph = Graph(self.provider)
        network = graph.add("toy_network", "main", name=blueprint.name())

        def host(label, name, **attributes):
            machine = graph.add("toy_machine", label, network=network["id"], **attributes)
            return {"name": name, "id": machine["id"], "private_ip": machine["private_ip"]}

        def nodes(pool):
            boot = UserData.of(self.boot(blueprint, pool))
            settings = {
                "user_data": boot.text,
                "revision": boot.revision,
                "ignore_changes": boot.ignored("user_data"),
            }
            numbers = range(pool.nodes.max)
            return [host(f"{pool.label}_{n}", f"{pool.name}-{n}", **settings) for n in numbers]

        jumphost = host("jumphost", "jumphost") if blueprint.jumphost else None
        pools = {name: {"nodes": nodes(pool)} for name, pool in blueprint.pools.items()}
        graph.outputs = outputs.describe(blueprint, jumphost, pools, {})
        return graph

    def account(self, target):
        raise AssertionError("the in-memory environment brings the account")


CLOUD = Toy()
