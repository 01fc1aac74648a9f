"""Why one input took its route, as text and as images."""
