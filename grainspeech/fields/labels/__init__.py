"""Fields that give classes and numbers, for a whole example or for each of its turns."""
