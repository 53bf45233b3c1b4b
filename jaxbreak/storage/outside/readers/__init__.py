"""A reader for each format, which lists a file's arrays through its own library."""
