"""The compiler that turns stored preprocessing steps into a program over columns."""
