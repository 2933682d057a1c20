"""Makes transfers and entries on later days, once or again and again."""
