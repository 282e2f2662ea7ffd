"""Small tools that every other part uses. They know nothing of speech."""
