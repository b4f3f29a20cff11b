"""What making something faster would gain, predicted by replaying one recording."""
