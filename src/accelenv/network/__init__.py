"""Indexes and channels, their logins, and what accelenv downloads itself."""
