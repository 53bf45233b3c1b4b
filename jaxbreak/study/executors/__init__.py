"""Where jobs run, here or on Slurm, and how far they have got."""
