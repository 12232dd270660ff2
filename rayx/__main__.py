from rayx.cli import main

main()
