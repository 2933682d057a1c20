"""Admin keys that whoever runs a server supplies, and that no other key has issued."""

import secrets

from bahi.domain.access.callers import LEDGER, Caller
from bahi.ledger.access import actions, proposals
from bahi.ledger.access.api_keys import command_for
from bahi.ledger.books import Books


async def register_admin_key(books: Books, secret: str) -> None:
    """Add an admin key that the server was started with. A key that was revoked stays revoked."""
    if await books.keyring.has_had(secret):
        return
    # Under four eyes it is a principal of its own, or an admin who is left alone would stay so.
    is_second = bool((await proposals.get_policy(books)).covers)
    principal = f"admin-{secrets.token_hex(4)}" if is_second else "admin"
    command = command_for(secret, Caller(principal, "admin", may_force=True))
    if not await books.keyring.is_empty():  # First, so that no later key is missing from the log.
        await actions.note(books, command.holder, "key.admitted", command.id)
    await books.keyring.activate(command, LEDGER)
