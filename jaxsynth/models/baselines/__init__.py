"""The classical models that the others are compared with."""
