"""Tables in files, as people really save them. Every command reads users' tables through `TableFile`."""
