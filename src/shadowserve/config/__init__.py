"""The files that users write: services/<endpoint>.yaml and eval/<endpoint>.yaml."""
