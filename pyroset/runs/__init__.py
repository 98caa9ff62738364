"""A run's folder, and the steps that make one."""
