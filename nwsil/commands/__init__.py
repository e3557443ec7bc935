"""The commands of `nwsil COMMAND`: flags in, one call out."""
