"""From a config to the cases that it asks for."""
