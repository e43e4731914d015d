"""The Beam job that scores and filters a corpus, and writes one output for each input."""
