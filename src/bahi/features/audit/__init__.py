"""The audit checks, seals and closes the books, and prunes what is sealed.

It recomputes from raw rows and shares no arithmetic with the writer, so that one mistake cannot be
made on both sides.
"""
