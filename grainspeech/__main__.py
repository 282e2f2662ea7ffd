from grainspeech.cli import main

main()
