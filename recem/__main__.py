from recem.cli import main

main()
