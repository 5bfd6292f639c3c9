"""Compare a study with the reference post, the blog article "SMOTE Was Poison"."""
