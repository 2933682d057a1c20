"""The accounts that a conversion between two currencies needs."""

from bahi.client import Conversion, Leg


class Exchange:
    """A payer in the base currency, a payee in the quote currency, and what lies between."""

    def __init__(self, books, base, quote):
        self.payer = books.open("payer", "asset", base)
        self.payee = books.open("payee", currency=quote)
        self.base = books.open("fx", "equity", base, fx=True)
        self.quote = books.open("fx", "equity", quote, fx=True)
        self.rounding = books.open("rounding", "revenue", quote)


class RupeeExchange:
    """It changes a customer's rupees into dollars, at 80 to the dollar."""

    def __init__(self, books):
        self.customer = books.open("customer", currency="INR")
        self.payee = books.open("payee", currency="USD")
        self.margin = books.open("margin", "revenue", "USD")
        self.rupees = books.open("fx", "equity", "INR", fx=True)
        self.dollars = books.open("fx", "equity", "USD", fx=True)
        self.fx = Conversion(self.rupees, self.dollars, "0.0125")

    def legs(self, paise, cents):
        return [
            *(Leg(self.customer, paise, "INR"), Leg(self.rupees, -paise, "INR")),
            *(Leg(self.dollars, cents, "USD"), Leg(self.payee, -cents, "USD")),
        ]
