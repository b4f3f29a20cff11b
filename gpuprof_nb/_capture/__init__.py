"""The way from a traced call to a store. Nothing here knows a vendor."""
