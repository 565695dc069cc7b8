"""`accelenv fix`: trying remedies in scratch environments until a command passes. It is handed the diagnosis."""
