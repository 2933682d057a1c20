"""Ways to make a test's own servers fail: bugs, clocks, disks, connections and callers."""
