"""Moving in from another system."""
