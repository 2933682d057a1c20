"""The `bahi` command with a fault planted in it."""

import sys


def with_a_bug(where, name, action="raise RuntimeError('a planted bug')", *, times=1):
    """Return the command, in which the first calls of that function do `action` first."""
    program = f"""
import itertools, os, pkgutil, signal, bahi.cli.main
holder, calls = pkgutil.resolve_name("{where}"), itertools.count()
sound = getattr(holder, "{name}")
def bug(*arguments, **options):
    if next(calls) < {times}:
        {action}
    return sound(*arguments, **options)
setattr(holder, "{name}", bug)
bahi.cli.main.main()
"""
    return [sys.executable, "-c", program]
