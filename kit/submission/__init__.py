"""Write, check, score and log submissions."""
