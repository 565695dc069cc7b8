"""Functions that exercise a framework and return what they saw, as JSON values. They judge nothing."""
