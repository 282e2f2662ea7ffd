"""The text-to-speech loader of Mega-TTS 2 and HierSpeech++."""
