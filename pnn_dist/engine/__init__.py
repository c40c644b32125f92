"""All that knows Ray: its start-up, and one module for each distributed stage."""
