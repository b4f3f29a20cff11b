"""The way from a producer to the store. Nothing here knows a vendor."""
