"""Problems to try the product on."""
