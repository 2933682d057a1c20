"""What a server tells about itself: metrics, traces, and the health of its long-lived tasks."""
