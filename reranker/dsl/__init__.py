"""Reading and rewriting the query DSL. No I/O."""
