"""The same models in other libraries, written to be as fast as those libraries allow."""
