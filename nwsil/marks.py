"""The ids that every nwsil vocabulary reserves. Words start at `FIRST_WORD`."""

PAD = 0
START = 1
END = 2
UNKNOWN = 3
FIRST_WORD = 4
