"""Problems built on the other packages."""
