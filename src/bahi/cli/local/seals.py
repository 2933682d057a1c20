"""bahi seal, and bahi seals"""

from typing import TYPE_CHECKING

from bahi.cli import output
from bahi.cli.local.options import HERE, Json, Local
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.seals.manifests import Seal


def seal(*, json: Json = False, local: Local = HERE) -> None:
    """Seal everything that has been posted so far."""
    from bahi.features.audit.seals.sealer import is_all_sealed, seal_all

    async def run(auditor: "Auditor") -> "list[Seal]":
        if await is_all_sealed(auditor):
            return []
        await local.note(auditor, "seal.requested", auditor.id)  # First, so that it is sealed too.
        with progress("Sealing", "records") as report:
            return await seal_all(auditor, report)

    made = local.audit(run)
    if json:
        output.print_json([each.signed for each in made])
    elif not made:
        print("Everything is sealed already.")
    else:
        for each in made:
            print(f"Shard {each.manifest.shard_name}: {each}, digest {each.signed.digest}")


def seals(*, shard: str | None = None, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List each shard's seals, newest first.

    Parameters
    ----------
    limit
        0 shows all.
    """
    output.show_list(
        remote,
        output.first(remote.client.seals(shard), limit),
        {
            "Shard": lambda it: it.shard,
            "Seal": lambda it: it.number,
            "Records": lambda it: f"{it.first_seq} to {it.last_seq}",
            "Sealed": lambda it: remote.time(it.sealed_at),
            "Digest": lambda it: it.digest,
            "Set aside by": lambda seal: seal.set_aside_by and f"loss {seal.set_aside_by}",
        },
    )
