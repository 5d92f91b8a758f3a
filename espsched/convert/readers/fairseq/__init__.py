"""fairseq."""
