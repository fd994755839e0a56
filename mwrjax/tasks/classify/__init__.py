"""Window classification: from sources to a trained, stored and evaluated classifier."""
