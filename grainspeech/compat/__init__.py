"""Other toolkits: their samplers, batch forms and configs. The core imports none of it until it is asked for."""
