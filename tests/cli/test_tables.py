"""A table aligns a column by what is in it, whatever its heading."""

from bahi.cli import output
from bahi.cli.remote import Figure


def test_numbers_are_aligned_on_the_right_and_text_on_the_left(capsys):
    output.print_table(
        ["Amount", "Surplus", "Shards", "Reference"],
        [
            ["none", Figure("1,249.50"), 3, "104"],
            ["unknown", Figure("0.05"), None, "7"],
            ["all", "", 12, "order_1"],
        ],
    )
    assert [line.rstrip() for line in capsys.readouterr().out.splitlines()] == [
        "Amount    Surplus  Shards  Reference",
        "none     1,249.50       3  104",
        "unknown      0.05          7",
        "all                    12  order_1",
    ]
