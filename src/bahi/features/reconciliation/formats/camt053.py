"""Reads ISO 20022 camt.053 in any version. Paths go by direct children, as Bal nests amounts."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import cast

from lxml import etree
from lxml.etree import _Element as Element

from bahi.domain.errors import quoted
from bahi.features.reconciliation.formats.statements import Line, narrative, reference, references
from bahi.features.reconciliation.formats.tallies import Tallies, Tally, at_line
from bahi.files import dates
from bahi.files.errors import BadValue, FileError

MAX_ENTRY_BYTES = 32 * 2**20  # An entry is held whole, with all its details.

_CHUNK_BYTES = 2**16
_DECIMAL = re.compile(r"[+-]?(?=.*[0-9])[0-9]{0,36}(\.[0-9]{0,36})?")
_SIGNS = {"CRDT": 1, "DBIT": -1}
_OTHER_MESSAGES = {"BkToCstmrAcctRpt": "camt.052", "BkToCstmrDbtCdtNtfctn": "camt.054"}
_DETAIL_REFERENCES = (
    *("Refs/EndToEndId", "RmtInf/Strd/CdtrRefInf/Ref", "RmtInf/Strd/RfrdDocInf/Nb", "Refs/InstrId"),
    *("Refs/TxId", "Refs/UETR", "Refs/ClrSysRef", "Refs/ChqNb", "Refs/AcctSvcrRef"),
)
_ENTRY_REFERENCES = ("NtryDtls/Btch/PmtInfId", "NtryDtls/Btch/MsgId", "AcctSvcrRef", "NtryRef")
_DETAIL_TEXTS = ("RmtInf/Ustrd", "RmtInf/Strd/AddtlRmtInf", "AddtlTxInf")


def lines(path: Path, tallies: Tallies) -> Iterator[Line]:
    """Yield a file's booked entries as lines.

    A batch whose details add up gives a line for each.
    """
    statement: _Statement | None = None
    for element in _elements(path, tallies):
        with at_line(_place(element)):
            is_entry = etree.QName(element).localname == "Ntry"
            parent = element.getparent()
            head = parent if is_entry else element
            if parent is None or head is None or etree.QName(head).localname != "Stmt":
                _refuse_other_message(element)
                continue
            statement = statement or _Statement(head, tallies)
            if is_entry:
                yield from statement.lines(element)
            else:
                statement.finish(element)
                statement = None
            element.clear()
            parent.remove(element)
    if not tallies.all:
        raise FileError("the file is XML, but has no camt.053 statement (Stmt)")


def _elements(path: Path, tallies: Tallies) -> Iterator[Element]:
    """Yield each entry and each statement as it ends."""
    parser = etree.XMLPullParser(
        tag=["{*}Ntry", "{*}Stmt"],
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    size, held = path.stat().st_size, 0
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                parser.feed(chunk if tallies.progress else chunk.lstrip())
                tallies.progress, held = file.tell() / size, held + len(chunk)
                for _, element in parser.read_events():
                    if element.getroottree().docinfo.doctype:
                        raise FileError("line 1: the file has a DOCTYPE, which no statement has")
                    held = 0
                    yield cast(Element, element)
                if held > MAX_ENTRY_BYTES:
                    raise FileError(f"the file goes {held // 2**20} MiB without ending an entry")
        parser.close()
    except etree.XMLSyntaxError as error:
        cause = re.sub(r", line \d+, column \d+.*", "", error.msg, flags=re.DOTALL).strip()
        raise FileError(f"line {error.lineno}: the XML is damaged or cut short: {cause}") from None


def _refuse_other_message(element: Element) -> None:
    for ancestor in element.iterancestors():
        if message := _OTHER_MESSAGES.get(etree.QName(ancestor).localname):
            raise BadValue(f"the file is a {message}, not a camt.053 statement")


class _Statement:
    def __init__(self, head: Element, tallies: Tallies) -> None:
        account = _text(head, "Acct/Id/IBAN") or _text(head, "Acct/Id/Othr/Id")
        named = [
            amount.get("Ccy") for path in ("Bal/Amt", "Ntry/Amt") for amount in _all(head, path)[:1]
        ]
        code = next(filter(None, [*named, _text(head, "Acct/Ccy")]), None)
        if code is None:
            raise BadValue("the statement names no currency")
        self._tally: Tally = tallies.begin(account, code)
        self._counts: Counter[int] = Counter()  # By sign, as are the sums.
        self._sums: Counter[int] = Counter()

    def lines(self, entry: Element) -> Iterator[Line]:
        if (_text(entry, "Sts/Cd") or _text(entry, "Sts") or "BOOK") != "BOOK":
            return
        sign = _sign(entry)  # Even a reversal's mark is the way that the money went.
        amount = sign * self._amount(entry, "Amt")
        day = _day(entry, "BookgDt") or _day(entry, "ValDt")
        if day is None:
            raise BadValue("the entry has no date (BookgDt)")
        self._tally.count(day, amount)
        self._counts[sign] += 1
        self._sums[sign] += abs(amount)

        index, own_id = self._tally.index, reference(_text(entry, "AcctSvcrRef"))
        details = _all(entry, "NtryDtls/TxDtls")
        of_entry, remark = _texts([entry], *_ENTRY_REFERENCES), _text(entry, "AddtlNtryInf")
        parts = [self._part(detail, sign) for detail in details]
        if len(parts) > 1 and all(parts) and sum(parts) == amount:
            batch = next(iter(references(of_entry)), None) or f"{day} line {_place(entry)}"
            for detail, part in zip(details, parts, strict=True):
                known_by = references([*_texts([detail], *_DETAIL_REFERENCES), *of_entry])
                text = narrative(*_story([detail], part), remark)
                yield Line(
                    index, _place(detail), day, part, references=known_by, text=text, batch=batch
                )
        else:
            known_by = references([*_texts(details, *_DETAIL_REFERENCES), *of_entry])
            text = narrative(*_story(details, amount), remark)
            yield Line(index, _place(entry), day, amount, id=own_id, references=known_by, text=text)

    def _part(self, detail: Element, entry_sign: int) -> int:
        """Return a detail's signed amount, or 0 if it has none in the statement's currency."""
        sign = _sign(detail) if _text(detail, "CdtDbtInd") else entry_sign
        for path in ("Amt", "AmtDtls/TxAmt/Amt", "AmtDtls/InstdAmt/Amt"):
            if any(amount.get("Ccy") == self._tally.currency.code for amount in _all(detail, path)):
                return sign * self._amount(detail, path)
        return 0

    def _amount(self, parent: Element, path: str, *, may_be_signed: bool = False) -> int:
        text = _text(parent, path) or ""
        if not _DECIMAL.fullmatch(text) or (text.startswith("-") and not may_be_signed):
            raise BadValue(f"{path} {quoted(text)} is not an amount")
        code = self._tally.currency.code
        if (named := _all(parent, path)[0].get("Ccy", code)).upper() != code:
            raise BadValue(f"{path} is in {quoted(named)}, but the statement is in {code}")
        return abs(self._tally.minor_units(Decimal(text)))

    def finish(self, head: Element) -> None:
        tally = self._tally
        by_type: dict[str | None, Element] = {}
        for balance in _all(head, "Bal"):
            by_type.setdefault(_text(balance, "Tp/CdOrPrtry/Cd"), balance)
        opening, closing = by_type.get("OPBD", by_type.get("PRCD")), by_type.get("CLBD")
        tally.opening, tally.closing = self._balance(opening), self._balance(closing)

        first, last = _text(head, "FrToDt/FrDtTm"), _text(head, "FrToDt/ToDtTm")
        opened_on, closed_on = _day(opening, "Dt"), _day(closing, "Dt")
        if first and last:
            tally.first_day = _moment(first).date()
            tally.last_day = max(_last_day(_moment(last)), tally.first_day)
        elif opened_on and closed_on:
            tally.span(opened_on, closed_on)
        elif closed_on:
            tally.cover(closed_on)
        self._check_summary(head)

    def _balance(self, balance: Element | None) -> int | None:
        if balance is None:
            return None
        with at_line(_place(balance)):
            return _sign(balance) * self._amount(balance, "Amt")

    def _check_summary(self, head: Element) -> None:
        totals = {
            "TtlNtries": ("entries", (1, -1)),
            "TtlCdtNtries": ("credits", (1,)),
            "TtlDbtNtries": ("debits", (-1,)),
        }
        tally = self._tally
        for name, (what, signs) in totals.items():
            for total in _all(head, f"TxsSummry/{name}"):
                count = _text(total, "NbOfNtries") or ""
                if count.isascii() and count.isdigit() and len(count) < 16:
                    found = sum(self._counts[sign] for sign in signs)
                    tally.check_count(f"the number of {what}", int(count), found)
                if _text(total, "Sum"):
                    stated = self._amount(total, "Sum", may_be_signed=True)
                    found = sum(self._sums[sign] for sign in signs)
                    if what != "entries" or stated != abs(tally.net):  # Some banks give the net.
                        tally.check_sum(f"the total of {what}", stated, found)


def _story(details: list[Element], amount: int) -> list[str]:
    other = "Dbtr" if amount > 0 else "Cdtr"
    return _texts(details, f"RltdPties/{other}/Nm", f"RltdPties/{other}/Pty/Nm", *_DETAIL_TEXTS)


def _sign(element: Element) -> int:
    mark = _text(element, "CdtDbtInd") or ""
    if mark not in _SIGNS:
        raise BadValue(f"CdtDbtInd {quoted(mark)} is not CRDT or DBIT")
    return _SIGNS[mark]


def _day(parent: Element | None, path: str) -> date | None:
    """Return a day as the bank wrote it, since the bank's day is what a statement covers."""
    if parent is None:
        return None
    text = _text(parent, f"{path}/Dt") or _text(parent, f"{path}/DtTm")
    return _moment(text[:10]).date() if text else None


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        dates.in_range(moment)
    except (ValueError, BadValue):
        raise BadValue(f"{quoted(text)} is not a date") from None
    return moment


def _last_day(end: datetime) -> date:
    return end.date() - timedelta(days=end.time() == time.min)


def _place(element: Element) -> int:
    return cast(int, element.sourceline)


@cache
def _in_any_namespace(path: str) -> str:
    return "/".join(f"{{*}}{step}" for step in path.split("/"))


def _all(parent: Element, path: str) -> list[Element]:
    return parent.findall(_in_any_namespace(path))


def _text(parent: Element, path: str) -> str | None:
    return (parent.findtext(_in_any_namespace(path)) or "").strip() or None


def _texts(parents: list[Element], *paths: str) -> list[str]:
    return [
        child.text or "" for path in paths for parent in parents for child in _all(parent, path)
    ]
