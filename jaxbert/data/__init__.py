"""From the token store to rows and masks."""
