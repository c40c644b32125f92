"""Reading tables, column types, treatment options and splits."""
