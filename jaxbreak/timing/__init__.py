"""The clock, the devices, and the ways to run and time a method."""
