"""Closes a customer's account, after paying its interest and moving what is left."""
