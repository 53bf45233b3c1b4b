"""Run folders: their records, their arrays, and the keys that they are stored under."""
