"""Cases from models, logs and tables. Nothing here runs or unpickles a file."""
