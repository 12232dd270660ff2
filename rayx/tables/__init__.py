"""A file as people save it, to a pandas table or plain values; and tables for people to open."""
