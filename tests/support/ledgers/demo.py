"""`bahi demo` as a process of its own."""

import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.parties.visitors import Visitor
from tests.support.servers import BAHI, environment, eventually


@contextmanager
def started(folder, port=0, command=BAHI, **variables):
    """Its temporary files go to a folder of their own, so that what is left can be seen."""
    temporary, output = folder / "tmp", folder / "output"
    temporary.mkdir()
    settings = environment(TMPDIR=str(temporary), **variables)
    with output.open("w") as file:
        arguments = [*command, "demo", "--port", str(port)]
        process = subprocess.Popen(arguments, stdout=file, stderr=file, env=settings)

    def wait_for(text):
        def has_come():
            assert process.poll() is None, output.read_text()
            return text in output.read_text()

        eventually(has_come, seconds=500)
        return output.read_text()

    try:
        yield SimpleNamespace(process=process, temporary=temporary, wait_for=wait_for)
    finally:
        process.terminate()
        process.wait(120)


def check_its_link(welcome):
    url, path = re.search(r"(http\S+)(/console\S+)", welcome).groups()
    with Visitor(url) as console:
        overview = console.open(path)
        assert overview.card("The books").startswith("The books In balance")
        assert console.get(overview.tree.xpath("//link[@rel='stylesheet']/@href")[0]).is_success
