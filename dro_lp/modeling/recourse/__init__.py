"""Two-stage blocks: the extensive form, and Benders decomposition on finite supports and boxes."""
