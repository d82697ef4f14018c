from jaxsynth.cli import main

main()
