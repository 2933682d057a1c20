"""Decides who may do what: roles, approvals, and each caller's share of scarce things."""
