"""Finding runs, reading images and tables, and writing the derivative. No numerical method lives here."""
