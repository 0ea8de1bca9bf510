"""`sweep.assert_correct`: a sweep as one assertion in a test."""
