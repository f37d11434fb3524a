"""Where work runs: in processes of this machine, or on a Ray cluster. The work itself is the same."""
