"""Side-by-side timings. See docs/performance.md."""
