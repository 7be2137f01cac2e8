"""The log: the journal that workers write, the Delta Lake tables that it is sealed into, and labels."""
