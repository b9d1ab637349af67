"""The SQLite history: its schema, the writer and the queries."""
