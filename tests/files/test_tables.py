"""Tables as people save them give the right values, or a message that names the cause."""

import zipfile
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bahi.domain.money import MAX_AMOUNT, Currency, format_amount
from bahi.files import amounts, workbooks
from bahi.files.errors import FileError, RowError
from bahi.files.options import Columns, Reading
from bahi.files.table import Table

pytestmark = pytest.mark.one_shard

INR, ETH = Currency("INR", 2), Currency("ETH", 18)
COLUMNS = Columns(needed=["account", ("amount", "debit")], amounts=["amount", "debit"])


@pytest.fixture
def table(tmp_path):
    def saved(content, name="file.csv", zone="Asia/Kolkata", **options):
        path = tmp_path / name
        if isinstance(content, dict):
            path = path.with_suffix(".xlsx")
            book = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Table(path, COLUMNS, Reading(**options), ZoneInfo(zone))

    return saved


@pytest.fixture
def column(table):
    """Rows whose `amount` cells hold these values."""

    def rows(*values, **options):
        lines = "".join(f"cash|{value}\n" for value in values)
        return list(table(f"account|amount\n{lines}", **options).rows())

    return rows


def read(table):
    return [(row.text("account"), row.amount("amount", INR)) for row in table.rows()]


@pytest.mark.parametrize(
    "content",
    [
        "account,amount\ncash,1234.50\nsales,-7\n",
        "\ufeffaccount,amount\r\ncash,1234.50\r\nsales,-7",
        "account,amount\rcash,1234.50\rsales,-7\r",
        "account;amount\ncash;1.234,50\nsales;-7\n",
        "account\tamount\ncash\t1,234.50\nsales\t(7)\n",
        "sep=:\naccount:amount\ncash:1234.5\nsales:-7\n",
        'Balances, "as saved\nBy;Asha\n\n ACCOUNT ,Amount \ncash,1234.5\n,\n  \nsales,-7\n,,,\n',
        'amount, account\n"1,234.50" , "cash"\n  -7,sales  \n',
        "account,amount,,\ncash,1234.50,,\nsales,-7\n",
        "account,amount\ncash,1234.50,\nsales,-7,\n",
        ",account,amount\n0,cash,1234.50\n,account,amount\n1,sales,-7\n",
        'account,amount,note\ncash,1234.50,"two\nlines"\nsales,-7,5" nail\n',
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(table, content):
    assert read(table(content)) == [("cash", 123450), ("sales", -700)]


def test_rows_have_the_numbers_that_an_editor_shows_and_keep_other_columns(table):
    found = table('Title\n\naccount,amount,Order ID\na,1,"x\ny"\n\nb,2,\n')
    assert found.columns == ["account", "amount", "order_id"]
    assert [(row.number, row.cells.get("order_id")) for row in found.rows()] == [
        (4, "x\ny"),
        (7, None),
    ]


def test_progress_rises_through_a_long_file(table):
    parts = [row.progress for row in table("account,amount\n" + "cash,1\n" * 20_000).rows()]
    assert parts == sorted(parts)
    assert parts[0] < 0.1 < 0.9 < parts[-1] <= 1


def test_a_column_may_go_by_another_name(table):
    content = "Account,Ledger Code,amount\nPetty cash,cash,1\n"
    assert read(table(content, column=["account=ledger code"])) == [("cash", 100)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("Title\nname;amount\na;1\n", "row 2 has name, amount, but no column account.*--column"),
        ("account,amount,Amount\n", "2 columns named amount"),
        ('account,amount\na,1\n"b,2\nc,3\n', "row 3: a quote is not closed"),
        ('account,amount\n"a,1\nb,2\n"c",3\n', "row 2: a quote is not closed"),
        ("account,amount\ncafé,1\n".encode("cp1252"), "not text in utf-8-sig.*--encoding"),
        pytest.param("account,amount\n" + "x" * 2**21, "row 2 is over", id="long"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(table, content, message):
    with pytest.raises(FileError, match=message):
        read(table(content))


def test_text_is_the_same_whichever_program_saved_it(column):
    assert column("cafe\u0301\u00a0noir")[0].text("amount") == "caf\u00e9 noir"


def test_another_encoding_is_an_option(table):
    content = "account\tamount\ncafé\t1\n".encode("utf-16")
    assert read(table(content, encoding="utf-16")) == [("café", 100)]


@pytest.mark.parametrize("bad", ["a,1,234.50,x", "a,1,234.50,", "a,NaN,x", "a,,x"])
def test_a_bad_row_does_not_spoil_the_next(table, bad):
    first, second = table(f"account,amount,note\n{bad}\nb,2,x\n").rows()
    with pytest.raises(RowError, match="row 2: "):
        first.amount("amount", INR)
    assert second.amount("amount", INR) == 200


@pytest.mark.parametrize(
    ("text", "paise"),
    [
        ("1234567.5", 123456750),
        ("12,34,567.50", 123456750),
        ("1.234.567,5", 123456750),
        ("1\u00a0234\u202f567,50", 123456750),
        ("1'234'567.50", 123456750),
        ("1,234,567", 123456700),
        ("(12.50)", -1250),
        ("12.50-", -1250),
        ("\u221212,50", -1250),
        ("+.11", 11),
        ("0.500", 50),
        ("-₹ 12.50", -1250),
        ("Rs. 12.50", 1250),
        ("(12.50 INR)", -1250),
        ("\uff11\uff12", 1200),
        ("-", 0),
        ("1.23456E+03", 123456),
        ("-5e-02", -5),
    ],
)
def test_amounts_as_people_write_them(column, text, paise):
    assert column(text)[0].amount("amount", INR) == paise


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[
            (text, "is not an amount")
            for text in ("NaN", "inf", "#N/A", "1,2,3", "--5", "(-5)", "5%")
        ],
        *[(text, "is not an amount") for text in ("12²", "1 2", "1_000", ".", "1INR2", "-5 Cr")],
        ("$5", "is not an amount in INR"),
        ("about 5", "is not an amount in INR"),
        ("0.125", "more decimal places than the 2 of INR"),
        ("1.23457E+11", "has an exponent"),
        ("9" * 35, "more than 36 digits"),
        ("5 Cr", "must not be marked"),
    ],
)
def test_what_is_not_exactly_an_amount_is_refused(column, text, cause):
    with pytest.raises(RowError, match=f"row 2: amount .*{cause}"):
        column(text)[0].amount("amount", INR)


def test_a_figure_may_be_marked_with_its_side(column):
    figures = [row.figure("amount", INR) for row in column("1,200.00 Dr", "5cr.", "-5")]
    assert figures == [(120000, "debit"), (500, "credit"), (-500, None)]


@settings(derandomize=True, database=None)
@given(st.integers(-MAX_AMOUNT, MAX_AMOUNT), st.integers(0, 18), st.booleans())
def test_any_amount_that_is_shown_reads_back_exactly(amount, scale, grouped):
    text = format_amount(amount, scale, grouped=grouped)
    swapped = text.translate(str.maketrans(",.", ".,"))
    assert amounts.minor_units(amounts.parse(text).meanings["point"], scale) == amount
    assert amounts.minor_units(amounts.parse(swapped).meanings["comma"], scale) == amount


def test_the_rest_of_the_file_settles_a_doubtful_amount(column, table):
    assert column("1.230", "junk", "5,5")[0].amount("amount", INR) == 123000
    assert column("1.230", "5.5")[0].amount("amount", INR) == 123
    row, _ = table("account;amount;debit\na;1.230;\nb;;0,5\n").rows()
    assert row.amount("amount", INR) == 123000


def test_an_amount_that_stays_in_doubt_needs_an_option(column):
    with pytest.raises(FileError, match=r"row 2: amount '1.230'.*--decimal comma for 1230"):
        column("1.230", "7")[0].amount("amount", INR)
    assert column("1.230", decimal="comma")[0].amount("amount", INR) == 123000


def test_a_file_with_two_formats_is_not_trusted(column):
    with pytest.raises(FileError, match=r"row 4 has '2,5' but row 3 has '1.5'.*--decimal"):
        column("1.230", "1.5", "2,5")[0].amount("amount", INR)
    with pytest.raises(RowError, match="does not fit --decimal point"):
        column("2,5", decimal="point")[0].amount("amount", INR)


def test_a_file_in_minor_units(column):
    whole, fraction = column("1250", "12.5", units="minor")
    assert whole.amount("amount", INR) == 1250
    with pytest.raises(RowError, match="not in minor units"):
        fraction.amount("amount", INR)


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "2024/1/31", "20240131", "31/01/2024", "1/31/2024", "31.01.2024"),
        *("31 Jan 2024", "31-JAN-24", "January 31st, 2024", "2024-01-31 00:00", "2024-Jan-31"),
        *("1/31/2024 12:00:00 AM", "2024-01-30T18:30:00Z", "2024-01-30 13:30:00.000-05"),
        *("30 Jan 2024, 6:30 pm UTC", "2024-01-31 00:00:00 +0530"),
    ],
)
def test_dates_as_people_write_them_are_in_the_ledgers_zone(column, text):
    assert column(text)[0].instant("amount") == datetime(2024, 1, 30, 18, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2024-02-30", "not a real date"),
        ("2024-01-31 25:00", "not a real time"),
        ("45322", "a number, not a date"),
        ("yesterday", "not a date"),
        ("2024-01-31 10:00 IST", "not a date"),
        ("0001-01-01", "not between the years"),
        ("2024-11-03 01:30", "skipped or repeated"),
    ],
)
def test_what_is_not_one_instant_is_refused(column, text, cause):
    with pytest.raises(RowError, match=cause):
        column(text, zone="America/New_York")[0].instant("amount")


def test_the_order_of_a_date_comes_from_the_file_or_an_option_and_is_never_guessed(column):
    def first(*values, **options):
        return column(*values, zone="UTC", **options)[0].instant("amount").date()

    assert first("01/02/2024", "13/02/2024") == date(2024, 2, 1)
    assert first("01/02/2024", "02/13/2024") == date(2024, 1, 2)
    assert first("01/02/24", dates="day-first") == date(2024, 2, 1)
    with pytest.raises(FileError, match=r"row 2.*'01/02/2024'.*--dates day-first for 2024-02-01"):
        first("01/02/2024", "2024-02-13")
    with pytest.raises(FileError, match="--dates year-first for 2025-03-24"):
        first("25/03/24")


def test_json_lines_must_say_their_units_and_are_read_exactly(table):
    content = '{"Account": "a", "amount": 12345678901234567.89}\n\n{"account": 7, "amount": "5"}\n'
    with pytest.raises(FileError, match=r"row 1.*--units whole"):
        read(table(content, "file.jsonl"))
    assert read(table(content, "file.JSONL", units="whole")) == [
        ("a", 1234567890123456789),
        ("7", 500),
    ]


@pytest.mark.parametrize(
    "bad",
    [
        *('{"amount": NaN}', '{"amount": 1, "amount": 2}', '{"amount": 1, "Amount": 2}', "7"),
        *('{"amount": true}', '{"amount": 1e999999999}', '{"amount": 1e-999999999}', '{"amo'),
        '{"amount": 1e99999999999999999999}',
    ],
)
def test_a_bad_json_line_does_not_spoil_the_next(table, bad):
    first, second = table(f'{bad}\n{{"amount": 2}}\n', "file.jsonl", units="minor").rows()
    with pytest.raises(RowError, match="row 1: "):
        first.amount("amount", INR)
    assert second.amount("amount", INR) == 2


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(table):
    rows = [
        [],
        [None, "Balances"],
        [None, "Account", "Amount", "Day"],
        [None, 1001, 0.1 + 0.7, date(2024, 1, 31)],
        [],
        [None, "sales", "1.234,50", datetime.fromisoformat("2024-01-31 05:30")],
    ]
    found = table({"Notes": [["Read me"]], "Data": rows})
    assert read(found) == [("1001", 80), ("sales", 123450)]
    assert [(row.number, row.instant("day")) for row in found.rows()] == [
        (4, datetime(2024, 1, 30, 18, 30, tzinfo=UTC)),
        (6, datetime(2024, 1, 31, tzinfo=UTC)),
    ]


def test_of_two_sheets_with_the_columns_one_must_be_chosen(table):
    sheets = {name: [["account", "amount"], [name, 1]] for name in ("May", "June")}
    with pytest.raises(FileError, match=r"'May' and 'June'.*--sheet"):
        table(sheets)
    assert read(table(sheets, sheet="June")) == [("June", 100)]


@pytest.mark.parametrize(
    ("value", "currency", "cause"),
    [
        (12345678901234567, INR, "15 digits"),
        (1.123456789012345678, ETH, "15 digits"),
        (1234567890123.456, INR, "more decimal places"),
        (100 / 3, INR, "more decimal places"),
        ("#REF!", INR, "the spreadsheet error #REF!"),
        ("=1+2", INR, "a formula with no saved result"),
        (date(2024, 1, 2), INR, "not an amount"),
    ],
)
def test_a_cell_that_may_not_hold_what_was_meant_is_refused(table, value, currency, cause):
    (row,) = table({"Data": [[], [None, "account", "amount"], [None, "cash", value]]}).rows()
    assert "amount" in row
    with pytest.raises(RowError, match=f"row 3: amount .*{cause}"):
        row.amount("amount", currency)


def test_a_workbook_is_measured_before_it_is_loaded(table, tmp_path, monkeypatch):
    with pytest.raises(FileError, match="spans over 20,000,000 cells"):
        table({"Data": [["account", "amount"], *[[]] * 2000, {"XFD": 1}]})
    with pytest.raises(FileError, match="not an xlsx workbook"):
        table("account,amount\n", "file.xlsx")

    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2**21)
    with pytest.raises(FileError, match="unpacks to over 1 MiB"):
        table((tmp_path / "big.zip").read_bytes(), "file.xlsx")
