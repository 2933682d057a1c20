"""Another system's files, and the commands that read them."""

import json
import shlex
from itertools import count

import openpyxl

from tests.support.servers import run_bahi


class OldSystem:
    def __init__(self, folder, books):
        self._folder = folder
        self._numbers = count(1)
        self.variables = {"BAHI_URL": books.url, "BAHI_API_KEY": books.api_key}

    def file(self, *lines, suffix=".csv"):
        path = self._path(suffix)
        path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return path

    def json_lines(self, *objects):
        return self.file(*map(json.dumps, objects), suffix=".jsonl")

    def workbook(self, *rows):
        book, path = openpyxl.Workbook(), self._path(".xlsx")
        for row in rows:
            book.active.append(row)
        book.save(path)
        return path

    def bahi(self, line, status=0):
        """What it printed, with single spaces, or its JSON."""
        done = run_bahi(*shlex.split(line), **self.variables)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        if "--json" in line:
            return json.loads(done.stdout)
        return " ".join((done.stdout + done.stderr).split())

    def _path(self, suffix):
        return self._folder / f"export-{next(self._numbers)}{suffix}"
