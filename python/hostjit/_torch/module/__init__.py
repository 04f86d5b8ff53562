"""`from_torch`: a whole module as one native call."""
