"""`sweep selftest --hardware`: how sweep and a device get on, within ten minutes."""
