"""The networks that the papers compare against."""
