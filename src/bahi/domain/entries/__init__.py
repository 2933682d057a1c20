"""Decides the commands that move or reserve money, and holds the rules that entries obey."""
