"""A day's work in the console. The tests share one ledger, and each changes its own part of it."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from bahi.console.pages import PAGES
from tests.support.bookkeeper import transfer
from tests.support.checkout import ROOT

pytestmark = pytest.mark.timeout(600)

SCREENSHOTS = ROOT / "build/screenshots"

LINKS = "[...document.querySelectorAll('a[href^=\"/console\"]:not([download])')].map(a => a.href)"
FLAWS = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const overflows = (node) => node.scrollWidth > node.clientWidth + 1;
    const flaws = {
        "the page scrolls sideways": [document.documentElement].filter(overflows),
        "an amount is not on the right": all("td.amount").filter(
            (node) => getComputedStyle(node).textAlign !== "right"),
        "a field has no label": all("input:not([type=hidden]), select").filter(
            (node) => !node.labels.length && !node.ariaLabel),
        "a link has no text": all("a").filter((node) => !node.textContent.trim()),
    };
    return Object.keys(flaws).filter((name) => flaws[name].length);
}"""


def click(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def unfold(page, summary):
    form = page.locator("details", has=page.get_by_text(summary))
    form.locator("summary").click()
    return form


def pattern_of(url):
    path = url.partition("?")[0]
    return next(page for page in PAGES if re.search(re.sub("{.*}", "[^/]+", page) + "$", path))


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_that_a_link_reaches_fits_its_window(window, books, width):
    page, seen = window(width=width), set()
    to_visit = [page.url, f"{books.url}/console/search?q=shop"]
    to_visit.append(f"{books.url}/console/periods/checklist?through={books.story.closed_through}")
    while to_visit:
        if (pattern := pattern_of(url := to_visit.pop(0))) not in seen:
            seen.add(pattern)
            assert (page.goto(url).status, page.evaluate(FLAWS)) == (200, []), url
            name = re.sub(r"\W+", "-", pattern).strip("-")
            page.screenshot(path=SCREENSHOTS / f"{name}-{width}.png")
            to_visit += page.evaluate(LINKS)

    unseen = {page for page in set(PAGES) - seen if "." not in page and "sign-" not in page}
    assert unseen == {"/console/transfers/{id}"}  # A marketplace makes none.


def test_support_finds_a_payment_and_its_bank_line_by_keyboard_alone(window, books):
    payment = [payment for payment in books.payments() if payment.state == "captured"][-1]
    page = window()
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(books.staff["reader"].api_key + "\n")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.wait_for_load_state()

    page.keyboard.type(f"/{payment.reference}\n")
    expect(page.get_by_role("heading", name="Results")).to_be_visible()
    for _ in range(2):  # To the link that skips the sections, and from there to the table.
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text("The statement of bank shows")


def test_a_shop_is_found_by_its_own_name_and_its_statement_downloaded(window, books):
    account, day = books.story.restated.account, books.story.restated.as_of
    page = window()
    page.get_by_role("searchbox").fill(account.partition(":")[2])
    press(page, "Search")
    page.get_by_label("As of").fill(str(day))
    press(page, "Show")

    balance = books.posted(account, as_of=day)
    expect(page.locator(".figures")).to_contain_text(f"{balance // 100:,}.{balance % 100:02}")
    with page.expect_download() as download:
        click(page, "Download CSV")
    saved = download.value.path().read_bytes().decode()
    assert saved == "".join(books.statement_csv(account, as_of=day))


def test_one_proposes_an_entry_on_a_phone_without_scripts_and_another_approves(window, books):
    before = books.posted("expense:goodwill")
    maker = window(books.staff["operator"], width=360, java_script_enabled=False)
    click(maker, "Entries")
    click(maker, "New manual entry")
    typed = {"Account 1": "expense:goodwill", "Debit 1": "1,200.50", "Account 2": "capital"}
    for label, text in (typed | {"Credit 2": "1200"}).items():
        maker.get_by_label(label).fill(text)
    maker.get_by_label("Reason", exact=True).fill("A broken vase")
    maker.keyboard.press("Enter")
    expect(maker.get_by_role("alert")).to_have_text(
        "The debits come to 0.50 INR more than the credits."
    )
    maker.get_by_label("Credit 2").fill("1200.50")
    press(maker, "Preview")
    press(maker, "Propose for approval")
    expect(maker.get_by_text("someone else must approve it")).to_be_visible()
    assert books.posted("expense:goodwill") == before

    checker = window()
    click(checker, "Approvals waiting")
    click(checker, "Manual entry")
    press(checker, "Approve")
    expect(checker.locator("main").get_by_role("status")).to_contain_text("approved")
    assert books.posted("expense:goodwill") == before + 120_050


def test_finance_uploads_a_statement_and_works_its_cases(window, books, tmp_path):
    till, takings = books.open("till", "asset"), books.open("takings", "revenue")
    service = books.staff["service"]
    for reference, amount in {"slip_1": 50_000, "slip_2": 7000}.items():
        day = service.post(transfer(till, takings, amount), reference=reference).effective_at
    books.set_source("till", "bank", till, match_on_amount=False)
    rows = ["500,00;slip_1", "70,00;no slip", "-2,50;charge", "0,01;test"]
    day = (day + timedelta(hours=5, minutes=30)).date()
    statement = tmp_path / "till.csv"
    statement.write_text("\r\n".join(["Date;Amount;Reference", *(f"{day};{row}" for row in rows)]))

    page = window(books.staff["operator"])
    click(page, "Reconciliation")
    page.get_by_label("File", exact=False).first.set_input_files(statement)
    page.get_by_role("combobox", name="Source").select_option("till")
    press(page, "Upload and match")
    expect(page.get_by_role("link", name="Matched 1")).to_be_visible()

    cases = {
        case.reference: f"{books.url}/console/cases/{case.id}"
        for case in books.cases(source="till")
    }
    checker = window()

    def another_approves():
        expect(page.get_by_text("It is proposed.")).to_be_visible()
        checker.goto(page.url)
        press(checker, "Approve")
        expect(checker.get_by_text("It is approved")).to_be_visible()

    page.goto(cases["no slip"])
    click(page, "match them by hand")
    page.get_by_label("Tick no slip").check()
    page.get_by_label("Tick slip_2").check()
    page.get_by_label("Reason").fill("The teller left the slip out")
    press(page, "Match the ticked items")
    another_approves()

    page.goto(cases["test"])
    form = unfold(page, "Dismiss it")
    form.get_by_label("Reason code").fill("test")
    form.get_by_label("Reason", exact=True).fill("The bank tried the account")
    press(page, "Dismiss")
    another_approves()

    page.goto(cases["charge"])
    page.get_by_label("Note").fill("Asked the branch")
    press(page, "Add the note")
    expect(page.locator(".timeline")).to_contain_text("Asked the branch")
    form = unfold(page, "Book the difference")
    form.get_by_label("Account to debit").fill("expense:bank_charges")
    form.get_by_label("Reason code").fill("bank_charge")
    form.get_by_label("Reason", exact=True).fill("Cash handling")
    press(page, "Book it")
    another_approves()

    books.reconcile()
    assert list(books.cases(source="till")) == []
    assert books.posted(till) == 56_750


def test_a_dead_letter_is_booked_once_its_account_exists(window, books):
    page = window()
    click(page, "Dead letters")
    page.locator("tbody a").click()
    unfold(page, "Try it again").get_by_label("Reason").fill("The shop is open now")
    press(page, "Book it")
    missing = re.search(r"no account (\S+)\.", page.get_by_role("alert").inner_text())[1]

    books.open_account(missing)
    press(page, "Book it")
    expect(page.get_by_text("It is proposed.")).to_be_visible()


def test_a_period_is_reopened_and_closed_again_with_its_checklist(window, books):
    through = books.story.closed_through
    page = window()
    click(page, "Periods")
    form = unfold(page, "Reopen a period")
    form.get_by_label("First day to open").fill(str(through))
    form.get_by_label("Reason").fill("A late invoice")
    press(page, "Reopen")
    expect(page.get_by_text("The period is open again.")).to_be_visible()
    assert books.periods().closed_through == through - timedelta(days=1)

    expect(page.get_by_label("Close through")).to_have_value(str(through))
    press(page, "Run the checklist")
    expect(page.locator(".checklist li", has_text="The trial balance")).to_contain_text("Passed")
    expect(page.locator(".checklist li", has_text="Approvals")).to_contain_text("is undecided")
    press(page, "Close the period")
    expect(page.get_by_text("its balances are signed")).to_be_visible()
    assert books.periods().closed_through == through
