"""The code that knows each kind of data."""
