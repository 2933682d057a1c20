"""Handles HTTP below the routes: connections, bodies, downloads and the request log."""
