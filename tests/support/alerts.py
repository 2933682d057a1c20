"""The alert rules that Bahi ships."""

import yaml

from tests.support.charts import EXAMPLES

FOLDER = EXAMPLES / "prometheus"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
