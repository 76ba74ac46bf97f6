"""The spaces of TVM functions: a user's template, and any `PrimFunc`."""
