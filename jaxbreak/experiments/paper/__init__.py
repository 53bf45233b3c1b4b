"""What the paper's experiments share: its sizes, its published values, a command."""
