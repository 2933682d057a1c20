"""Questions that cover a ledger, and the comparison of two versions' answers to them."""

import csv
import io

_OF_THE_WHOLE_LEDGER = """
    accounts actions bank cases?status=all chart closes currencies dead-letters end-of-day
    entries events keys payments payout-runs periods policy proposals providers rails
    recon-items recon-sources refunds refusals seals statement-files transfers
    reports/fx-positions reports/totals reports/trial-balance reports/trial-balance?format=csv
    sandbox/settlements
"""
_OF_EACH = {
    "cases?status=all": ["cases/{id}"],
    "closes": ["closes/{id}", "closes/{id}/balances"],
    "payments": ["payments/{id}"],
    "payout-runs": ["payout-runs/{id}/payouts", "payout-runs/{id}/payouts?format=csv"],
    "transfers": ["transfers/{id}"],
}
_OF_AN_ACCOUNT = [
    "balance",
    "balance?as_of={day}",
    "balance?known_at={moment}",
    "postings",
    "holds",
]
_ACCOUNTS = ["bank:current", "card_receivable", "shop:indigo_loom", "deposit:asha", "seller:maya"]
# These count the time up to the moment of asking.
_ALWAYS_CHANGING = {"age_seconds"}


def questions_about(books):
    """Return paths under /v1, which between them read every kind of record."""
    questions = _OF_THE_WHOLE_LEDGER.split()
    for listing, paths in _OF_EACH.items():
        questions += [path.format_map(row) for row in _rows(books, listing) for path in paths]

    entries = sorted(_rows(books, "entries"), key=lambda entry: entry["created_at"])
    pruned = entries[len(entries) // 20]
    questions += [f"entries/{pruned['id']}", f"entries/{pruned['id']}/proof"]
    past = {"day": pruned["effective_at"][:10], "moment": pruned["created_at"]}
    for account in _ACCOUNTS:
        questions += [f"accounts/{account}/{path.format_map(past)}" for path in _OF_AN_ACCOUNT]
    return [*questions, "accounts/deposit:asha/interest"]


def ask(books, question):
    """Return the whole answer: a list has the rows of all its pages, and CSV has named cells."""
    path = f"/v1/{question}"
    response = books.http.get(path)
    assert response.status_code == 200, (question, response.text)
    if response.headers["content-type"].startswith("text/csv"):
        return list(csv.DictReader(io.StringIO(response.text)))

    answer = page = response.json()
    while (cursor := page.pop("next", None)) and page.pop("has_more", True):
        next_page = response.url.copy_merge_params({"after": cursor, "limit": 1000})
        page = books.http.get(next_page).raise_for_status().json()
        answer["data"] += page["data"]
    if question == "actions":  # The questions' own downloads are logged.
        answer["data"] = [row for row in answer["data"] if row["action"] != "export.downloaded"]
    return answer


def _rows(books, listing):
    return ask(books, listing)["data"]


def changes(old, new, place):
    """Describe each value that is gone or is different. An added field is no change."""
    if isinstance(old, dict) and isinstance(new, dict):
        for field in old.keys() - _ALWAYS_CHANGING:
            if field in new:
                yield from changes(old[field], new[field], f"{place}.{field}")
            else:
                yield f"{place}.{field} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{place} had {len(old)} items, and has {len(new)}"
            return
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from changes(old_item, new_item, f"{place}[{index}]")
    elif (type(old), old) != (type(new), new):
        yield f"{place} was {old!r}, and is {new!r}"
