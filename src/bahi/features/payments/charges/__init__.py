"""Charges a customer through a provider, and captures or cancels the payment."""
