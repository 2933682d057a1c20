"""What is read from each kind of statement and report."""

import io
import random
import zipfile
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from bahi.features.reconciliation.formats.reader import StatementFile
from bahi.features.reconciliation.formats.statements import StatementReading
from bahi.files.errors import FileError

pytestmark = pytest.mark.one_shard

SAMPLES = Path(__file__).parent / "samples"
OF_BANKS = ["camt053.xml", "bai2.txt", "mt940.txt"]


def sample(name, *changes):
    text = (SAMPLES / name).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def read(tmp_path):
    """The file's name says nothing of its format."""

    def read(content, zone="UTC", **reading):
        path = tmp_path / "download"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = StatementFile(path, StatementReading(**reading), ZoneInfo(zone))
        return file, list(file.lines())

    return read


@pytest.fixture
def cause(read):
    def cause(content, **reading):
        with pytest.raises(FileError) as refusal:
            read(content, **reading)
        return str(refusal.value)

    return cause


def movements(lines):
    return [(line.amount, line.references[0]) for line in lines]


@pytest.mark.parametrize("name", [*OF_BANKS, "table.csv"])
def test_one_day_at_the_bank_reads_the_same_in_every_format(read, name):
    file, lines = read(sample(name))
    [statement] = file.statements
    assert file.format == name.partition(".")[0]
    assert (statement.opening, statement.net, statement.closing) == (-10_000, 118_950, 108_950)
    assert movements(lines) == [(124_950, "po_1"), (-4500, "out_1"), (-1500, "out_2")]
    assert statement.flaws == ()
    assert "Payout" in lines[0].text


@pytest.mark.parametrize("name", OF_BANKS)
def test_windows_line_ends_and_a_byte_order_mark_change_nothing(read, name):
    saved = "\ufeff" + sample(name, ("\n", "\r\n"))
    assert read(saved)[1] == read(sample(name))[1]


def test_a_bank_s_batch_is_one_entry_with_a_line_for_each_payment(read):
    file, lines = read(sample("camt053.xml"))
    assert [line.batch for line in lines] == [None, "run_9", "run_9"]
    assert file.statements[0].lines == 2
    _, whole = read(sample("camt053.xml", (">15.00<", ">14.00<")))
    assert movements(whole)[1:] == [(-6000, "out_1")]


@pytest.mark.parametrize(
    ("name", "batch", "expected"),
    [
        ("stripe.csv", "po_1", [(124_950, 3654, 0), (-4500, 0, 0), (0, 200, 0)]),
        ("razorpay.csv", "setl_1", [(124_950, 2499, 450), (-4500, 0, 0)]),
        ("razorpay.json", "setl_1", [(124_950, 2499, 450), (-4500, 0, 0)]),
        (
            "adyen.csv",
            "ShopEU-41",
            [(124_950, 950, 0), (-4500, 0, 0), (0, 200, 0), (-119_300, 0, 0)],
        ),
    ],
)
def test_a_provider_s_report_gives_gross_fee_tax_and_batch(read, name, batch, expected):
    file, lines = read(sample(name))
    assert (file.format, file.statements[0].flaws) == (name.partition(".")[0], ())
    assert [(line.amount, line.fee, line.tax) for line in lines] == expected
    assert [line.kind for line in lines] == ["payment", "refund", "fee", "payout"][: len(lines)]
    assert {line.batch for line in lines} == {batch}
    assert [line.day for line in lines[:2]] == [date(2026, 3, 13), date(2026, 3, 14)]


def test_a_provider_s_time_falls_on_the_ledger_s_day(read):
    _, [late_evening, *_] = read(sample("stripe.csv"), zone="Asia/Kolkata")
    assert (late_evening.day, late_evening.batch_day) == (date(2026, 3, 14), date(2026, 3, 17))


@pytest.mark.parametrize(
    ("currency", "written", "amount"),
    [("JPY", "1250", 1250), ("INR", "12.5", 1250), ("KWD", "0.125", 125), ("KWD", "12.5", 12_500)],
)
def test_amounts_are_exact_in_0_2_and_3_decimals(read, currency, written, amount):
    files = [
        f"Date,Currency,Amount\n2026-03-02,{currency},{written}",
        f":20:S\n:25:1\n:60F:C260301{currency}0,\n:61:260302C{written.replace('.', ',')}NTRFx\n"
        f":62F:C260302{currency}0,",
        f"<Document><Stmt><Ntry><Amt Ccy='{currency}'>{written}</Amt><CdtDbtInd>CRDT</CdtDbtInd>"
        "<BookgDt><Dt>2026-03-02</Dt></BookgDt></Ntry></Stmt></Document>",
        f"01,,,260303/\n02,,,1,260302/\n03,1,{currency}/\n16,165,{amount}/\n49,/\n98,/\n99,/",
    ]
    assert [read(text)[0].statements[0].net for text in files] == [amount] * 4


@pytest.mark.parametrize(
    ("name", "old", "new", "flaw"),
    [
        ("camt053.xml", "1089.50", "1089.51", "but the closing balance is 1,089.51"),
        ("camt053.xml", "<Sum>1249.50", "<Sum>1.00", "credits is given as 1.00"),
        ("camt053.xml", "<NbOfNtries>1", "<NbOfNtries>3", "credits is given as 3, but comes to 1"),
        ("bai2.txt", "49,360850", "49,360851", "control total in line 9 is given as 360851"),
        ("bai2.txt", "98,360850,1,9", "98,360850,1,8", "number of records in line 10"),
        ("mt940.txt", "D45,00", "D46,00", "make 1,088.50, but the closing balance is 1,089.50"),
        ("mt940.txt", "\n-}", "\n:90D:3EUR60,\n-}", "debits is given as 3, but comes to 2"),
        ("stripe.csv", "1212.96", "1212.97", "the net of row 2 is given as 1,212.97"),
        ("adyen.csv", "1193.00", "1190.00", "the batch ShopEU-41 comes to 3.00, not 0"),
        ("razorpay.json", '"count": 2', '"count": 3', "items is given as 3, but comes to 2"),
        ("table.csv", "1104.50", "1105.50", "the balance in row 3 is given as 1,105.50"),
    ],
)
def test_a_file_that_disagrees_with_itself_is_read_and_says_how(read, name, old, new, flaw):
    file, _ = read(sample(name, (old, new)))
    assert flaw in "; ".join(file.statements[0].flaws)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("camt053.xml", ">60.00<", ">60.001<", "line 24: 60.001 has more decimal places than EUR"),
        ("camt053.xml", ">60.00<", ">6e1<", "line 24: Amt '6e1' is not an amount"),
        ("camt053.xml", 'EUR">60', 'USD">60', "is in 'USD', but the statement is in EUR"),
        ("bai2.txt", "16,451,4500", "16,451,45.00", "line 7: the amount '45.00' is not a whole"),
        ("bai2.txt", "16,451,4500", "16,051,4500", "line 7: the type code 051 is neither"),
        ("bai2.txt", "BANK,1,", "BANK,4,", "line 2: the group is marked as a deletion or a test"),
        ("mt940.txt", "D45,00", "D45.00", "line 8: :61:"),
        ("mt940.txt", ":60F:D260301EUR100,\n", "", "line 5: :61: has no opening balance"),
        ("stripe.csv", "-45.00,0.00", "n/a,0.00", "row 3"),
        ("stripe.csv", "payment_intent_id", "other", "does not say which payment each row is"),
        ("table.csv", "INR,45", "XYZ,45", "row 3: 'XYZ' is not a currency"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line_and_cause(cause, name, old, new, message):
    assert message in cause(sample(name, (old, new)))


@pytest.mark.parametrize("name", OF_BANKS)
def test_a_download_that_was_cut_short_never_passes_for_a_shorter_statement(cause, name):
    lines = sample(name).splitlines(keepends=True)
    last = -2 if name == "mt940.txt" else -1  # Its envelope says nothing.
    for count in range(len(lines) + last + 1):
        assert cause("".join(lines[:count]))


@pytest.mark.parametrize("name", [*OF_BANKS, "razorpay.json", "adyen.csv", "table.csv"])
def test_a_damaged_file_is_refused_or_adds_up_and_never_crashes_the_reader(read, name):
    dice, whole, refused = random.Random(8), sample(name).encode(), 0
    for _ in range(400):
        start = dice.randrange(len(whole))
        other = dice.randrange(len(whole))
        piece = dice.choice(
            [b"", b",", b"/", b"\n", b"-", b"\0", b"\xff", b"9" * 40, whole[other : other + 30]]
        )
        try:
            file, lines = read(whole[:start] + piece + whole[start + dice.choice([0, 1, 9]) :])
        except FileError:
            refused += 1
        else:
            net = sum(line.amount - line.fee - line.tax for line in lines)
            assert net == sum(statement.net for statement in file.statements)
    assert 0 < refused < 400


def test_xml_that_would_expand_or_read_another_file_is_refused(cause, tmp_path):
    (tmp_path / "other").write_text("private")
    doubled = "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};">' for n in range(40))
    for entities in (f'<!ENTITY e0 "x">{doubled}', f'<!ENTITY e40 SYSTEM "{tmp_path}/other">'):
        declared = ("<Document", f"<!DOCTYPE Document [{entities}]><Document")
        message = cause(sample("camt053.xml", declared, ("Payout", "&e40;")))
        assert message.startswith("line ")
        assert "private" not in message


def workbook(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    return saved


def test_a_workbook_that_would_unpack_past_its_limit_is_refused(cause):
    saved = workbook([["Date", "Currency", "Amount"]])
    with (
        zipfile.ZipFile(saved, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as parts,
        parts.open("xl/worksheets/sheet2.xml", "w") as sheet,
    ):
        for _ in range(513):
            sheet.write(bytes(2**20))
    assert "512 MiB" in cause(saved.getvalue())


@pytest.mark.parametrize(
    "saved",
    [
        "Statement of account\n\nDATE;REFERENCE;AMOUNT (INR);BALANCE\n"
        "13.03.2026;po_1;1.249,50;1.149,50\n\n14.03.2026;out_1;-45,00;1.104,50\n"
        "14.03.2026;out_2;-15,00;1.089,50\nTotal;;1.189,50;\n",
        "Txn Date\tUTR\tAmount\tDr/Cr\tCcy\tBalance\n\tOpening balance\t\t\tINR\t100.00 Dr\n"
        "13-Mar-26\tpo_1\t1,249.50\tCr\tINR\t\n14-Mar-26\tout_1\t45\tDr\tINR\t\n"
        "14-Mar-26\tout_2\t15\tDr\tINR\t\n\tClosing balance\t\t\tINR\t1,089.50 Cr\n",
        workbook(
            [
                ["March"],
                ["Posting Date", "Reference", "Currency", "Money Out", "Money In", "Balance"],
                [date(2026, 3, 14), "out_2", "INR", 15, None, 1089.5],
                [date(2026, 3, 14), "out_1", "INR", 45, None, 1104.5],
                [date(2026, 3, 13), "po_1", "INR", None, 1249.5, 1149.5],
            ]
        ).getvalue(),
    ],
    ids=["continental", "with sides", "a workbook, newest first"],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, saved):
    (file, lines), (clean, expected) = read(saved), read(sample("table.csv"))
    assert file.statements == clean.statements
    assert sorted(movements(lines)) == sorted(movements(expected))


def test_a_doubtful_date_or_decimal_mark_is_asked_about(read, cause):
    doubtful = "Date,Currency,Amount\n03/04/2026,KWD,1.250"
    assert "--dates" in cause(doubtful, decimal="point")
    assert "--decimal" in cause(doubtful, dates="day-first")
    _, [line] = read(doubtful, dates="month-first", decimal="comma")
    assert (line.day, line.amount) == (date(2026, 3, 4), 1_250_000)


def test_other_headings_are_given_as_a_mapping(read, cause):
    german = "Buchungstag;Betrag;Währung;Verwendungszweck\n13.03.2026;-12,50;EUR;Miete"
    assert "date" in cause(german)
    mapping = ["date=Buchungstag", "amount=Betrag", "currency=Währung", "text=Verwendungszweck"]
    _, [line] = read(german.encode("cp1252"), column=mapping, encoding="cp1252")
    assert (line.amount, line.text) == (-1250, "Miete")


@pytest.mark.parametrize("debit", ["Dr", "Debit", "D"])
def test_a_column_that_seems_to_give_the_side_is_asked_about(read, cause, debit):
    table = f"Date,Currency,Amount,Flag\n2026-03-02,INR,10.00,{debit}\n2026-03-03,INR,4.00,C"
    assert "row 2: flag seems to mark a debit" in cause(table)
    assert [line.amount for line in read(table, column=["side=flag"])[1]] == [-1000, 400]
    assert [line.amount for line in read(table, column=["memo=flag"])[1]] == [1000, 400]


def test_a_debit_card_is_no_side_where_the_amounts_have_signs(read):
    table = "Date,Currency,Amount,Card\n2026-03-02,INR,10.00,Debit\n2026-03-03,INR,-4.00,Credit"
    assert [line.amount for line in read(table)[1]] == [1000, -400]


def test_a_row_whose_money_may_not_have_moved_is_asked_about(read, cause):
    table = "Date,Currency,Amount,Status\n2026-03-02,INR,10.00,Done\n2026-03-03,INR,4.00,FAILED"
    assert "row 3: status is 'FAILED'" in cause(table)
    assert [line.amount for line in read(table, column=["memo=status"])[1]] == [1000, 400]


def test_a_currency_in_another_case_or_with_spaces_is_the_same_statement(read):
    file, _ = read(
        sample("razorpay.json", ('"refund", "currency": "INR"', '"refund", "currency": " inr"'))
    )
    assert [statement.lines for statement in file.statements] == [2]


def test_a_pdf_is_named_for_what_it_is(cause):
    assert "the file is a PDF" in cause(b"%PDF-1.7\n")
