"""The one clock, the devices, and the three ways to run a method under it."""
