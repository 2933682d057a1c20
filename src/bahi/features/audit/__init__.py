"""Evidence. It recomputes from raw rows, and shares no arithmetic with the writer."""
