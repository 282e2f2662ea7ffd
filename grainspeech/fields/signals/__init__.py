"""Fields that run along time: audio, features and stored arrays."""
