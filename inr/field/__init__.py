"""`Field`, which users hold, and the functions that make one."""
