"""Serves pages for finance and support staff, made from the answers of the API's routes."""
