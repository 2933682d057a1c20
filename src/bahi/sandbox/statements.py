"""Writes the statements that the sandbox's banks send, as camt.053."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple
from xml.etree import ElementTree

from bahi.domain.money import Currency, format_amount

_CAMT = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"


class Line(NamedTuple):
    """A line of a bank's statement."""

    day: date
    reference: str
    amount: int  # Money in is positive.
    text: str
    id: str | None = None  # The bank's own, if the reference does not tell its lines apart.


def camt053(account_id: str, currency: Currency, day: date, history: Sequence[Line]) -> bytes:
    """Return the statement of one day, given all of the account's lines."""
    opening = sum(line.amount for line in history if line.day < day)
    lines = [line for line in history if line.day == day]
    closing = opening + sum(line.amount for line in lines)

    document = ElementTree.Element("Document", xmlns=_CAMT)
    id, now = f"{account_id}-{day}", datetime.now(UTC).isoformat(timespec="seconds")
    message = _add(document, "BkToCstmrStmt")
    _add(message, "GrpHdr", MsgId=id, CreDtTm=now)
    statement = _add(message, "Stmt", Id=id, CreDtTm=now)
    account = _add(statement, "Acct")
    _add(account, "Id/Othr", Id=account_id)
    _add(account, "Ccy").text = currency.code
    for kind, amount in {"OPBD": opening, "CLBD": closing}.items():
        balance = _add(statement, "Bal")
        _add(balance, "Tp/CdOrPrtry", Cd=kind)
        _add_amount(balance, amount, currency)
        _add(balance, "Dt", Dt=str(day))
    for _, reference, amount, text, own_id in lines:
        line = _add(statement, "Ntry")
        _add_amount(line, amount, currency)
        _add(line, "Sts").text = "BOOK"
        _add(line, "BookgDt", Dt=str(day))
        _add(line, "AcctSvcrRef").text = own_id or reference
        _add(line, "BkTxCd/Prtry", Cd="NTRF")
        _add(line, "NtryDtls/TxDtls/Refs", EndToEndId=reference)
        _add(line, "AddtlNtryInf").text = text
    ElementTree.indent(document)
    written: bytes = ElementTree.tostring(document, "utf-8", xml_declaration=True)
    return written


def _add(parent: ElementTree.Element, path: str, **children: str) -> ElementTree.Element:
    for name in path.split("/"):
        parent = ElementTree.SubElement(parent, name)
    for name, text in children.items():
        ElementTree.SubElement(parent, name).text = text
    return parent


def _add_amount(parent: ElementTree.Element, amount: int, currency: Currency) -> None:
    shown = format_amount(abs(amount), currency.scale)
    ElementTree.SubElement(parent, "Amt", Ccy=currency.code).text = shown
    _add(parent, "CdtDbtInd").text = "DBIT" if amount < 0 else "CRDT"
