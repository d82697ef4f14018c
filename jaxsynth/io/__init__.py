"""Reading and writing: users' tables in, paths out, and the model file."""
