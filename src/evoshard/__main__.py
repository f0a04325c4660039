from evoshard.cli import main

main()
