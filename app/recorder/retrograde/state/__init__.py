"""What a running recording knows and keeps, which all observers share."""
