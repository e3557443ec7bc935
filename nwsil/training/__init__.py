"""The trainer: phases, the compiled step, the loop, checkpoints and logs."""
