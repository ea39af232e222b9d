"""What users get back. This is the only place where dims and coords are attached."""
