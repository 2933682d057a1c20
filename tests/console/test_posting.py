"""Manual entries and reversals: previewed, made once, and under four eyes."""

import pytest


def lines(debited, credited, debit, credit=None):
    amounts = {"debit": [debit, "", ""], "credit": ["", credit or debit, ""]}
    return {"account": [debited, credited, ""], "reason": "a correction", **amounts}


def previewed(console, *line, **more):
    return console.open("/console/entries/new").submit("preview", **lines(*line) | more)


@pytest.mark.parametrize("typed", ["123456.50", "1,23,456.5", "₹ 123,456.50", "123 456.500"])
def test_an_entry_is_previewed_and_then_posted_once(books, console, typed):
    wallet = books.wallet(100)
    preview = previewed(console, books.bank, wallet, typed)
    assert preview.rows("Effect on balances")[1] == f"{wallet} 1.00 123,457.50 INR 123,457.50"
    assert books.posted(wallet) == 100

    first, second = preview.submit("post"), preview.submit("post")
    assert (first.alert, first.path) == ("It is posted.", second.path)
    assert books.posted(wallet) == 12_345_750


@pytest.mark.parametrize(
    ("debit", "credit", "message"),
    [
        ("12,50", "12,50", "On line 1, '12,50' must be above 0, with a point before its decimals"),
        ("-5", "-5", "On line 1, '-5' must be above 0"),
        ("5 Cr", "5", "On line 1, '5 Cr' must be above 0"),
        ("5", "$5", "On line 2, '$5' is not an amount in INR"),
        ("1.005", "1.005", "On line 1, '1.005' has more decimal places than the 2 of INR"),
        ("", "5", "Line 1 needs an account, and either a debit or a credit"),
        ("10", "9.99", "The debits come to 0.01 INR more than the credits"),
        ("50", "50", "has 20.00 INR available and needs 50.00 INR"),
    ],
)
def test_a_refused_entry_comes_back_as_it_was_typed(books, console, debit, credit, message):
    wallet = books.wallet(2000)
    page = previewed(console, wallet, books.bank, debit, credit)

    assert message in page.alert
    _, fields = page.form("preview")
    assert (fields["account"][0], fields["credit"][1]) == (wallet, credit)
    assert fields["reason"] == ["a correction"]


def test_money_that_left_after_the_preview_refuses_it_and_a_second_try_is_new(books, console):
    wallet = books.wallet(500)
    preview = previewed(console, wallet, books.bank, "5")
    books.pay(wallet, books.bank, 1)

    refused = preview.submit("post")
    assert "has 4.99 INR available" in refused.alert
    books.deposit(wallet, 1)
    assert refused.submit("preview").submit("post").alert == "It is posted."
    assert books.posted(wallet) == 0


def test_going_back_to_the_preview_cannot_post_again(books, console):
    wallet = books.wallet()
    form, typed = console.open("/console/entries/new"), lines(books.bank, wallet, "5")
    posted = form.submit("preview", **typed).submit("post")

    # To show the preview again, a browser sends the form before it once more.
    preview = form.submit("preview", **typed)
    assert preview.submit("post").path == posted.path
    assert books.posted(wallet) == 500

    changed = preview.submit("change").submit("preview", **lines(books.bank, wallet, "7"))
    warned = changed.submit("post")
    assert "already sent with other values" in warned.alert
    assert books.posted(wallet) == 500
    assert warned.submit("preview").submit("post").alert == "It is posted."
    assert books.posted(wallet) == 1200


def test_an_adjustment_is_linked_and_dated_at_the_end_of_its_day(books, console):
    wallet = books.wallet()
    original = books.deposit(wallet, 500, effective_at="2026-03-31T10:00:00Z")
    form = console.open(f"/console/entries/{original.id}").follow("Adjust")
    form.submit("preview", day="2026-03-31", **lines(wallet, books.bank, "1")).submit("post")

    [adjustment] = books.entries(linked_to=original.id)
    assert adjustment.effective_at.isoformat() == "2026-03-31T23:59:59.999999+00:00"
    assert books.posted(wallet, as_of="2026-03-31") == 400


def test_an_entry_is_reversed_only_once(books, console):
    wallet = books.wallet(900)
    mistake = books.deposit(wallet, 500)
    one, other = (console.open(f"/console/entries/{mistake.id}").follow("Reverse") for _ in "12")

    assert one.submit("reverse", reason="paid twice").alert == "It is posted."
    assert other.submit("reverse", reason="paid twice").status == 409
    assert books.posted(wallet) == 900


def test_a_reader_is_offered_nothing_and_can_do_nothing(books, visitor_as):
    wallet = books.wallet()
    entry = books.deposit(wallet, 500)
    console = visitor_as(books.acting_as("reader"))
    assert not [
        link for link in console.open(f"/console/entries/{entry.id}").links if "reverse" in link
    ]

    assert console.open("/console/entries/new").status == 403

    _, fields = console.open("/console").form("sign_out")
    attempts = {
        "/console/entries/new": {"do": "post", **lines(books.bank, wallet, "5")},
        f"/console/entries/{entry.id}/reverse": {"do": "reverse", "reason": "why not"},
        "/console/periods/checklist?through=2020-01-01": {"do": "close"},
    }
    for address, typed in attempts.items():
        assert console.post(address, data=fields | typed).status_code == 403
    assert books.posted(wallet) == 500
    assert books.periods().closed_through is None


def test_under_four_eyes_another_approves_or_rejects(new_books, visitor_as):
    books, wallet = new_books, new_books.wallet(1000)
    maker, checker = (visitor_as(books.acting_as(role)) for role in ("operator", "admin"))
    books.set_policy(["entries"])

    preview = previewed(maker, wallet, books.bank, "6")
    assert "Propose for approval" in preview.text
    proposals = [preview.submit("post")]
    proposals += [previewed(maker, wallet, books.bank, digit).submit("post") for digit in "78"]
    assert "someone else must approve it" in proposals[0].text
    assert checker.open("/console").card("Approvals waiting").startswith("Approvals waiting 3 ")
    assert books.posted(wallet) == 1000

    approved, declined, rejected = (checker.open(proposal.path) for proposal in proposals)
    _, theirs = approved.form("approve")
    _, own = proposals[0].form("reject")
    assert maker.post(approved.path, data=theirs | {"csrf": own["csrf"]}).status_code == 403

    assert approved.submit("approve").alert == "It is approved and carried out."
    assert "has 4.00 INR available and needs 7.00 INR" in declined.submit("approve").text
    assert "Why it was rejected not ours" in rejected.submit("reject", reason="not ours").text
    assert books.posted(wallet) == 400
