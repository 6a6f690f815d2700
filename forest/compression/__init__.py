"""Make smaller forests that predict nearly as the full ones do."""
