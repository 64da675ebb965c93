"""Choose among a recogniser's or a translator's hypotheses."""
