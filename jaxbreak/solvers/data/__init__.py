"""Problems whose reference solutions exist already, in files."""
