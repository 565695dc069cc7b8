"""`accelenv bench`: what to measure, and what the figures say. The measuring itself is guest code."""
