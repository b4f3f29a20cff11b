"""For each exercise: `RIGHT` answers, and `WRONG` ones, each after the words that its hint must have."""
