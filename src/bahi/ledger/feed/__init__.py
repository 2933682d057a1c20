"""The journals as one stream of events, for readers that keep their own place in it."""
