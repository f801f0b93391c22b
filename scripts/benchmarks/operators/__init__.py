"""The tables of scripts/bench. Each module here adds those in its list named TABLES."""
