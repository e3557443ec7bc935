"""One module for each training method, as a record of pure functions. See `base.Algorithm`."""
