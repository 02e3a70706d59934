"""Configuration: overrides are composed over conf/, and checked against typed options."""
