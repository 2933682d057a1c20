"""Describes a caller, and checks its role and the accounts that it reaches."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from bahi.domain.accounts import is_under
from bahi.domain.errors import Code, Refusal

# Each role may do all that the ones before it may.
Role = Literal["reader", "service", "operator", "admin"]
_RANK = {role: rank for rank, role in enumerate(get_args(Role))}


class Caller(Struct, frozen=True):
    """The principal behind a request, with the rights of its API key."""

    principal: str
    role: Role
    prefixes: tuple[str, ...] = ()  # Empty: every account.
    may_force: bool = False
    templates: tuple[str, ...] = ()  # If there are any, it writes only through these.
    approver: str | None = None  # The second principal, when a proposal is carried out.

    @property
    def is_operator(self) -> bool:
        """Return whether this is a person, and neither a service nor the ledger itself."""
        return self.role in ("operator", "admin") and self.principal != LEDGER.principal


# The ledger itself, as when it expires a hold. No key may take this principal.
LEDGER = Caller("bahi", "admin")


def has_role(caller: Caller, role: Role) -> bool:
    """Return whether the caller has this role or a higher one."""
    return _RANK[caller.role] >= _RANK[role]


def require_role(caller: Caller, role: Role, action: str) -> None:
    """Refuse a caller whose role is too low. The message names the action."""
    if not has_role(caller, role):
        raise Refusal(
            Code.FORBIDDEN, f"{action} needs the role {role}; this key's role is {caller.role}"
        )


def require_force(caller: Caller) -> None:
    """Refuse a caller whose key may not force an entry."""
    if not caller.may_force:
        raise Refusal(Code.FORBIDDEN, "force needs a key that may force")


def require_every_account(caller: Caller, action: str) -> None:
    """Refuse a caller whose key is limited to some accounts."""
    if caller.prefixes:
        raise Refusal(Code.FORBIDDEN, f"{action} needs a key that reaches every account")


def require_role_everywhere(caller: Caller, role: Role, action: str) -> None:
    """Refuse a caller whose role is too low, or whose key is limited to some accounts."""
    require_role(caller, role, action)
    require_every_account(caller, action)


def require_template(caller: Caller, name: str | None) -> None:
    """Refuse a caller whose key is limited to other templates. None means no template."""
    if caller.templates and name not in caller.templates:
        raise Refusal(
            Code.FORBIDDEN, f"this key sends only events of the types {', '.join(caller.templates)}"
        )


def require_accounts(caller: Caller, names: Iterable[str]) -> None:
    """Refuse a caller that does not reach all of these accounts."""
    if caller.prefixes and not all(reaches(caller, name) for name in names):
        # The account goes unnamed: it may come from an entry that the caller must not see.
        raise Refusal(
            Code.FORBIDDEN, f"this key reaches only accounts under {', '.join(caller.prefixes)}"
        )


def reaches(caller: Caller, name: str) -> bool:
    """Return whether the caller's key may use this account."""
    return not caller.prefixes or any(is_under(name, prefix) for prefix in caller.prefixes)


def reaches_all_of(caller: Caller, other: Caller) -> bool:
    """Return whether the caller reaches every account that the other does."""
    if not other.prefixes:
        return not caller.prefixes
    return all(reaches(caller, prefix) for prefix in other.prefixes)
