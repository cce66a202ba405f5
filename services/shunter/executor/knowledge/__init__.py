"""Knowledge: folders and repositories that goals search by words and by meaning."""
