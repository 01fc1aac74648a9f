"""Operation counts and energy estimates."""
