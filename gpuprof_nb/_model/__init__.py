"""What a profile is made of: tables, metrics and units."""
