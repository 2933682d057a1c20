"""What a request must meet before its body is read: the least role, and the greatest size.

This only makes a refusal cheap. The books still decide what each key may do.
"""

from typing import NamedTuple

from bahi.api.http.request_bodies import MAX_BODY_BYTES
from bahi.api.routing import Route
from bahi.domain.access.callers import Role

_USUAL_BODY_BYTES = 2**20

# Of a route that is not GET. The first path that it starts with decides, and the rest need service.
_LEAST_ROLES: dict[Role, tuple[str, ...]] = {
    "reader": ("/v1/console-links", "/v1/events/missing", "/v1/providers/{id}/webhook"),
    "admin": ("/v1/currencies", "/v1/keys", "/v1/metadata-keys", "/v1/policy", "/v1/webhooks"),
    "operator": (
        "/v1/accounts/{name}/close",
        "/v1/bank",
        "/v1/cases",
        "/v1/chart",
        "/v1/clock",
        "/v1/dead-letters",
        "/v1/end-of-day",
        "/v1/entries/{id}/reverse",
        "/v1/imports",
        "/v1/matches",
        "/v1/monitors",
        "/v1/payments/{id}/settle",
        "/v1/periods",
        "/v1/proposals",
        "/v1/providers",
        "/v1/recon-sources",
        "/v1/refunds/{id}/settle",
        "/v1/refusals",
        "/v1/seals",
        "/v1/statement-files/{id}/withdraw",
        "/v1/templates",
        "/v1/unrecorded-payments",
    ),
}

# Of the routes that carry many items, or another system's whole message. The first decides.
_MAX_BODY_BYTES = {
    2 * 2**20: ("/v1/consumer-offsets", "/v1/events/missing"),
    MAX_BODY_BYTES: (
        "/v1/accounts/batch",
        "/v1/chart",
        "/v1/dead-letters/{id}/redrive",
        "/v1/entries/batch",
        "/v1/events",
        "/v1/imports",
        "/v1/payout-runs",
        "/v1/rails",
        "/v1/templates",
    ),
}


class Admission(NamedTuple):
    role: Role
    max_body_bytes: int
    action: str  # For the refusal's message.


def admission_to(route: Route) -> Admission:
    roles = (role for role, paths in _LEAST_ROLES.items() if route.path.startswith(paths))
    sizes = (size for size, paths in _MAX_BODY_BYTES.items() if route.path.startswith(paths))
    action = f"{route.method} {route.path}"
    return Admission(next(roles, "service"), next(sizes, _USUAL_BODY_BYTES), action)
