"""Where the epidermis is, and which way is up."""
