"""Cutting patches along the epidermis, and the folder that holds them."""
