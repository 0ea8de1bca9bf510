"""Taking a sample of a grid that covers its pairs of values, without enumerating the grid."""
