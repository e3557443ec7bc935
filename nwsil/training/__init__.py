"""What runs any algorithm: the compiled step, the loop, decoding, devices and hosts."""
