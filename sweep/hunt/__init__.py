"""`sweep hunt`: cases from the whole case language, steered by what the earlier ones showed."""
