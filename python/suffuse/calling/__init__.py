"""One call of a program: its arguments, its seed and its turn, and its result."""
