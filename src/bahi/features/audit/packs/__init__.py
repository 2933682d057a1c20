"""Writes and checks audit packs, which hold a period's evidence for an outside auditor."""
