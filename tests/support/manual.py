"""Finding the manual's examples, and running them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.checkout import ROOT
from tests.support.servers import environment


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*command, cwd=ROOT, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = environment(PATH=path, **variables)
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=settings)
    assert done.returncode == 0, done.stderr
    return done.stdout
