"""Sources and targets, and the registry that maps a location to them."""
