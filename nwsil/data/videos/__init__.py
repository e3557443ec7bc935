"""Video data sets: Charades and MSR-VTT."""
