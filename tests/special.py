"""The ids of the vocabularies that nwsil learns, spelt out so that a change to them fails tests."""

PAD, BOS, EOS, UNK, FIRST_WORD = range(5)
