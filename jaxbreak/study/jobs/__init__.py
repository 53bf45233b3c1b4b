"""The units of work.

A job is a value: its key is a digest of what it computes, and it gives one record.
"""
