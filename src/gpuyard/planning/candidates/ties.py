"""The user's own data and networks, which hold a cluster in the region where they are."""

from collections.abc import Iterator

from gpuyard.diagnostics import Code, KeyPath, dotted
from gpuyard.planning.candidates.places import has_zone
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Spec
from gpuyard.spec.patterns import has_wildcard

TIED = Code("tied", "Something of yours that the spec names exists in one region only.")


def first_tie(spec: Spec, cloud: Cloud) -> KeyPath | None:
    """Of a candidate. A bucket's scheme and an ARN tell their place, and are checks."""
    return next(_ties(spec, cloud), None)


def _ties(spec: Spec, cloud: Cloud) -> Iterator[KeyPath]:
    if spec.network.id:
        yield "network", "id"
    for name, store in spec.storage.items():
        yield from (("storage", name, key) for key in ("existing", "source") if getattr(store, key))
    images: dict[KeyPath, str | None] = {
        ("access", "jumphost", "image"): spec.access.jumphost.image,
        ("controller", "image"): spec.controller.image,
    }
    for name, pool in spec.pools.items():
        images["pools", name, "image"] = pool.image
        if pool.capacity.reserved:
            yield "pools", name, "capacity"
    yield from (at for at, image in images.items() if image and cloud.image_is_regional(image))


def is_home(written: Spec, cloud: Cloud, region: str) -> bool:
    """Offline, an id does not tell its region. So it is taken to be in the first that is named."""
    if written.zone and cloud.catalog.regions():
        return has_zone(cloud, region, written.zone[0])
    return _first_region(written) == region.lower()


def _first_region(written: Spec) -> str | None:
    first = (written.listed.regions or (written.region,))[0]
    return None if has_wildcard(first) else first.lower()


def reason(written: Spec, tie: KeyPath) -> str:
    if written.zone:
        return f"{dotted(tie)} ties it to the region of {written.zone[0]}, the first zone"
    if region := _first_region(written):
        return f"{dotted(tie)} ties it to {region}, the first region"
    return f"{dotted(tie)} exists in one region: name that first in region"
