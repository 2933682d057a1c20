"""bahi seal, and bahi seals"""

from collections.abc import Callable

from cyclopts import App

from bahi.cli import output
from bahi.cli.local import HERE, Local
from bahi.cli.progress import progress


def seal(*, json: bool = False, local: Local = HERE) -> None:
    """Seal everything that has been posted so far."""
    from bahi.audit.sealing import seal_all

    with progress("Sealing", "records") as report:
        made = local.audit(lambda auditor: seal_all(auditor, report))
    if json:
        output.print_json([each.signed for each in made])
    elif not made:
        print("Everything is sealed already.")
    else:
        for each in made:
            print(f"Shard {each.manifest.shard_name}: {each}, digest {each.signed.digest}")


COMMANDS: list[App | Callable[..., None]] = [seal]
