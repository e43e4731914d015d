"""spaCy's rule-based tokenizer, which is called once for each distinct word shape."""
