"""Tables and stories that cover every route of the API. A new route needs a place in each."""
