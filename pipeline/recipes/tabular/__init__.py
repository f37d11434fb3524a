"""Reads files of rows, in any format and however they were saved, for every recipe that needs them."""
