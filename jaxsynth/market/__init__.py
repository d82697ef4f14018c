"""Tables in, sessions, repairs, features and their inverse, paths out."""
