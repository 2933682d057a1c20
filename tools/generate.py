"""Write the client's records and the reference pages: `python -m tools.generate`.

It needs no server and no database.
"""

from pathlib import Path

from bahi.api.openapi import openapi_document
from bahi.server.features import ROUTES
from tools import cli_reference, client_records, client_reference


def generated() -> dict[Path, str]:
    """Return the text that each generated file should have."""
    records = client_records.generate(openapi_document(ROUTES))
    return records | client_reference.generate() | cli_reference.generate()


def main() -> None:
    """Write each generated file that is out of date."""
    for path, text in generated().items():
        if path.read_text() != text:
            path.write_text(text)
            print(f"Wrote {path}")


if __name__ == "__main__":
    main()
