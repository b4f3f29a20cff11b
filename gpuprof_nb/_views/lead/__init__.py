"""What every result opens with: where the time went, as a sentence and a bar, and the best change."""
