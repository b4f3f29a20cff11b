"""The roofline's ceilings: whose they are, where they are kept, and having them measured."""
